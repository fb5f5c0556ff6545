//! Adjusts how llama.cpp is linked.

mod vector_kernels;

/// On Linux, the linker sends these calls of llama.cpp's to wrappers in `src/llama`.
/// `release/linux.py` wraps the same calls in llama.cpp's libraries.
const WRAPPED: &[&str] = &[
    // llama.cpp prefetches every file that it maps, and no setting stops it. The pager therefore
    // answers in the system's place: `pager/intercept.rs`.
    "mmap", "munmap",
    // For a setting that differs from one context to the next: `environment.rs`.
    "getenv",
];

/// Empty if it is not set.
fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_default()
}

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=build");
    if variable("CARGO_CFG_TARGET_OS") == "linux" {
        let wraps = WRAPPED.join(",--wrap=");
        println!("cargo::rustc-link-arg=-Wl,--wrap={wraps}");
    }
    vector_kernels::restore_if_lost()
}
