//! The files that a `portable` build keeps beside the program: llama.cpp's libraries, and a module
//! of kernels for each kind of processor. Any other build has them all within it.

use super::ffi;
use crate::disk::{digest, pinned};
use crate::sys;
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};

const ARE_SEPARATE: bool = cfg!(feature = "portable");

fn folder() -> Result<PathBuf> {
    // The program may have been started through a link.
    let program = std::env::current_exe()?;
    let program = program.canonicalize().unwrap_or(program);
    let folder = program.parent().context("the program is in no folder")?;
    Ok(folder.into())
}

/// Loads the best module that this processor can run, and any for a GPU.
///
/// It must come before llama.cpp starts, which would otherwise load modules from the working
/// directory.
pub(super) fn load() -> Result<()> {
    if !ARE_SEPARATE {
        return Ok(());
    }
    let folder = folder()?;
    let c_folder = sys::c_path(&folder)?;
    // SAFETY: the path outlives the call, and no other thread uses the registry yet.
    unsafe { ffi::ggml_backend_load_all_from_path(c_folder.as_ptr()) };
    // SAFETY: it takes no pointers.
    let cpu = unsafe { ffi::ggml_backend_dev_by_type(ffi::GGML_BACKEND_DEVICE_TYPE_CPU) };
    ensure!(
        !cpu.is_null(),
        "{} holds no kernels for this processor; unpack the release again, and keep its files \
         together",
        folder.display()
    );
    Ok(())
}

/// The files that hold this program's code, llama.cpp's included.
pub fn code_files() -> Result<Vec<PathBuf>> {
    let mut files = vec![sys::this_program()?];
    if ARE_SEPARATE {
        files.extend(libraries()?);
    }
    Ok(files)
}

/// One hash of the [`code_files`]. For a single executable, it is that file's own.
pub fn code_hash() -> Result<String> {
    let files = code_files()?;
    let paths: Vec<&Path> = files.iter().map(PathBuf::as_path).collect();
    let hashes = digest::of_files(&paths)?;
    let hashes: Vec<&str> = hashes.iter().map(String::as_str).collect();
    Ok(pinned::joined(&hashes))
}

/// In the order of their names.
fn libraries() -> Result<Vec<PathBuf>> {
    let library_name = crate::pattern!(r"^(lib)?(llama|ggml)\b.*\.(so|dylib|dll)(\.\d+)?$");
    let mut libraries = Vec::new();
    for entry in folder()?.read_dir()? {
        let entry = entry?;
        if library_name.is_match(&entry.file_name().to_string_lossy()) {
            libraries.push(entry.path());
        }
    }
    libraries.sort();
    Ok(libraries)
}
