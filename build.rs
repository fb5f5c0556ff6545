//! llama.cpp prefetches every file that it maps, and no setting stops it. The pager therefore takes
//! its place at `mmap`, which the linker arranges. `llama/scheduler.rs` and `llama/environment.rs` say why
//! the scheduler and `getenv` are wrapped.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        println!(
            "cargo::rustc-link-arg=-Wl,--wrap=mmap,--wrap=munmap,--wrap=getenv,--wrap=ggml_backend_sched_new"
        );
    }
}
