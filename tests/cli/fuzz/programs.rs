//! What llama.cpp's programs print and save.

use super::driver::{fuzz_file, fuzz_text};
use crate::sandbox::*;
use refract::internals::backend::programs::base_file::{self, BaseFile};
use refract::internals::backend::programs::{Program, output};
use refract::internals::llama::LoadReport;
use refract::internals::llama::readback::Readback;

#[test]
fn program_output() {
    let sound = fixture_text("programs/9222/base.stderr") + "[1]13.2771,[2]15.6034,\n";
    fuzz_text("output", &sound, |text| {
        // These read other output, so whether they accept this says nothing.
        let _ = Readback::of(text);
        let _ = Program::from_help(Vec::new(), text);
        let _ = output::completion(text);
        let _ = output::speeds(text);

        output::running_estimates(text, 2).is_ok() && output::final_estimate(text).is_ok()
    });

    // The captured logs are of builds without a GPU.
    let of_load = "load: using device CUDA0 (Card (rev 2)) (0000:01:00.0) - 900 MiB free\n\
                   model has unused tensor blk.8.nextn.weight (size = 700 bytes) -- ignoring\n\
                   load_tensors: offloaded 4/9 layers to GPU\n\
                   load_tensors:        CUDA0 model buffer size =     2.00 MiB\n";
    fuzz_text("load", of_load, |text| {
        let report = LoadReport::of(text);
        report.gpu_of("CUDA0").is_some() && report.unread.is_empty()
    });
}

/// The smallest base file: one chunk, of which one token is scored.
fn smallest_base_file() -> Vec<u8> {
    let ctx_vocabulary_chunks: [u32; 3] = [4, 2, 1];
    let tokens: [u32; 4] = [0, 1, 0, 1];
    let scale_and_minimum = [0.0, 0.5f32.ln()];
    let levels = [0u16; 2];
    let parts: [&[u8]; 5] = [
        base_file::MAGIC,
        bytemuck::cast_slice(&ctx_vocabulary_chunks),
        bytemuck::cast_slice(&tokens),
        bytemuck::cast_slice(&scale_and_minimum),
        bytemuck::cast_slice(&levels),
    ];
    parts.concat()
}

#[test]
fn base_files() {
    fuzz_file("base", &smallest_base_file(), |path| {
        BaseFile::open(path).is_ok_and(|base| base.sketches(0, 1).is_ok())
    });
}
