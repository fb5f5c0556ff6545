//! On Linux, has the linker send a few of llama.cpp's calls to wrappers in `src/llama`.

/// `release/linux.py` wraps the same calls in llama.cpp's libraries.
const WRAPPED: &[&str] = &[
    // llama.cpp prefetches every file that it maps, and no setting stops it. The pager therefore
    // answers in the system's place: `pager/intercept.rs`.
    "mmap",
    "munmap",
    // For a setting that differs from one context to the next: `environment.rs`.
    "getenv",
];

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        let wraps = WRAPPED.join(",--wrap=");
        println!("cargo::rustc-link-arg=-Wl,--wrap={wraps}");
    }
}
