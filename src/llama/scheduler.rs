//! Gives llama.cpp's scheduler a larger table. `build.rs` has the linker send the call here.
//!
//! llama.cpp sizes the table for a graph's nodes, but keeps the weights and caches in it too.
//! A Granite MoE with a rotated K and V overflows it and aborts.

use super::ffi;
use std::ffi::c_int;

unsafe extern "C" {
    fn __real_ggml_backend_sched_new(
        backends: *mut ffi::ggml_backend_t,
        buffer_types: *mut ffi::ggml_backend_buffer_type_t,
        count: c_int,
        graph_size: usize,
        parallel: bool,
        offload: bool,
    ) -> ffi::ggml_backend_sched_t;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_ggml_backend_sched_new(
    backends: *mut ffi::ggml_backend_t,
    buffer_types: *mut ffi::ggml_backend_buffer_type_t,
    count: c_int,
    graph_size: usize,
    parallel: bool,
    offload: bool,
) -> ffi::ggml_backend_sched_t {
    // The size allows eight nodes for each weight, so a quarter more holds the weights and the
    // caches.
    let roomier = graph_size + graph_size / 4;
    // SAFETY: the caller's own call, with a larger capacity.
    unsafe {
        __real_ggml_backend_sched_new(backends, buffer_types, count, roomier, parallel, offload)
    }
}
