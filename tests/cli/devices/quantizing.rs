//! Importance matrices and probes, whose values are read from and written to the device.

use super::sandbox_with;
use crate::imatrix::{MAKE, largest_difference, matrix_in};
use crate::sandbox::*;

#[test]
fn an_importance_matrix_is_the_cpus_under_any_offload() {
    let sandbox = sandbox_with(of_family(Family::Granite));
    sandbox.succeeds(&format!("{MAKE} -ngl 0 -o cpu.gguf"));
    let on_cpu = matrix_in(&sandbox, "cpu.gguf");
    for flags in ["", "-ngl 2", "--n-cpu-moe 1"] {
        sandbox.succeeds(&format!("{MAKE} {flags} -o gpu.gguf"));
        let on_gpu = matrix_in(&sandbox, "gpu.gguf");
        assert_eq!(on_gpu.entries.len(), on_cpu.entries.len(), "{flags}");
        assert_below(largest_difference(&on_gpu, &on_cpu), 0.02);
    }
}

#[test]
fn probes_find_the_cpus_costs_under_any_offload() {
    let costs = |flags: &str| {
        // In a cache of its own, so that the matrix and the moments are measured there too.
        let sandbox = sandbox_with(of_family(Family::Granite));
        let result = sandbox.json(&format!(
            "quantize -m m.gguf -t 1 --calibration-tokens 2048 --types q4_0,q8_0 --bits 7 \
             --probes layers --no-score -o q.gguf {flags}"
        ));
        let tensors = &result["quantize"]["sensitivity"]["tensors"];
        Vec::from_iter(column(tensors, "kld").iter().map(number))
    };
    let on_cpu = costs("-ngl 0");
    for flags in ["", "-ngl 2"] {
        for (on_gpu, on_cpu) in costs(flags).iter().zip(&on_cpu) {
            assert_within(on_gpu / on_cpu, 0.67..1.5);
        }
    }
}
