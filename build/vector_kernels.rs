//! Keeps AVX2 in a build for x86-64 that names no processor, such as an install from git.
//!
//! ggml's CMake gives such a build AVX2, unless `SOURCE_DATE_EPOCH` is set or it is a cross-build.
//! Then it silently gives kernels without vector instructions, which are several times slower.
//! Nothing here can change that build, so its kernels are built again, and linked in their place.

use super::variable;
use std::io::{Error, Result};
use std::path::{Path, PathBuf};

/// Those that ggml turns on by default.
const INSTRUCTIONS: [&str; 6] = ["SSE42", "AVX", "AVX2", "BMI2", "FMA", "F16C"];
const SWITCHED_OFF: [&str; 4] = [
    "BUILD_SHARED_LIBS",
    "GGML_NATIVE",
    "LLAMA_BUILD_APP",
    "LLAMA_BUILD_COMMON",
];

pub fn restore_if_lost() -> Result<()> {
    if variable("CARGO_CFG_TARGET_ARCH") != "x86_64" || are_instructions_chosen() {
        return Ok(());
    }
    let llama_build = Path::new(&variable("DEP_LLAMA_ROOT")).join("build");
    // A build script may be replaced by a library that was built elsewhere.
    let Ok(cache) = std::fs::read_to_string(llama_build.join("CMakeCache.txt")) else {
        return Ok(());
    };
    let setting = |name: &str| cache.lines().find_map(|line| line.strip_prefix(name));
    if setting("GGML_AVX2:BOOL=") != Some("OFF") {
        return Ok(());
    }
    let source = setting("CMAKE_HOME_DIRECTORY:INTERNAL=");
    let source = source.ok_or(Error::other("llama.cpp's build does not name its source"))?;
    link_first(&build_kernels(source)?)
}

fn are_instructions_chosen() -> bool {
    let flags = variable("CARGO_ENCODED_RUSTFLAGS");
    cfg!(feature = "portable") || flags.contains("target-cpu=") || !variable("GGML_AVX2").is_empty()
}

/// Returns the static library.
fn build_kernels(llama_source: &str) -> Result<PathBuf> {
    let mut config = cmake::Config::new(llama_source);
    for name in INSTRUCTIONS {
        config.define(format!("GGML_{name}"), "ON");
    }
    for name in SWITCHED_OFF {
        config.define(name, "OFF");
    }
    let folder = Path::new(&variable("OUT_DIR")).join("kernels");
    // The name with a configuration keeps Visual Studio from adding a subfolder.
    config.define("CMAKE_ARCHIVE_OUTPUT_DIRECTORY_RELEASE", &folder);
    config.profile("Release").build_target("ggml-cpu").build();

    for entry in folder.read_dir()? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().contains("ggml-cpu") {
            return Ok(entry.path());
        }
    }
    Err(Error::other("CMake wrote no library of kernels"))
}

/// The linker takes all of it before it comes to the bindings, and so needs none of their kernels.
fn link_first(library: &Path) -> Result<()> {
    let folder = variable("OUT_DIR");
    std::fs::copy(library, Path::new(&folder).join("libvector-kernels.a"))?;
    println!("cargo::rustc-link-search=native={folder}");
    println!("cargo::rustc-link-lib=static:+whole-archive,+verbatim=libvector-kernels.a");
    Ok(())
}
