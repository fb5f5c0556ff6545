//! `refract imatrix`, and `imatrix=auto` in a spec.

use crate::sandbox::*;
use refract::internals::weights::imatrix::{self, Imatrix};
use std::process::Command;

pub const MAKE: &str = "imatrix -m m.gguf -t 1 -c 128 --chunks 4";

pub fn matrix_in(sandbox: &Sandbox, name: &str) -> Imatrix {
    imatrix::read(&sandbox.path(name)).unwrap()
}

/// The largest difference between two matrices' entries, relative to the entry's size.
pub fn largest_difference(ours: &Imatrix, theirs: &Imatrix) -> f32 {
    let mut largest = 0f32;
    for (name, their_entry) in &theirs.entries {
        let our_means = &ours.entries[name].means;
        assert_eq!(our_means.len(), their_entry.means.len(), "{name}");
        let pairs = our_means.iter().zip(&their_entry.means);
        let distance: f32 = pairs.map(|(ours, theirs)| (ours - theirs).abs()).sum();
        largest = largest.max(distance / their_entry.means.iter().sum::<f32>());
    }
    largest
}

#[test]
fn every_product_is_counted_for_every_token() {
    let sandbox = Sandbox::with(of_family(Family::Granite));
    let summary = sandbox.json(&format!("{MAKE} -o i.gguf"));
    assert_eq!(summary["tokens"], 512);

    let model = sandbox.open_model("m.gguf");
    let experts_used = model.count("expert_used_count").unwrap() as f32;
    let matrix = matrix_in(&sandbox, "i.gguf");
    let is_multiplied = |name: &str| name != "token_embd.weight" || name == model.head_name();
    for tensor in model.tensors().filter(|tensor| tensor.shape.len() > 1) {
        assert_eq!(
            matrix.covers(tensor),
            is_multiplied(&tensor.name),
            "{}",
            tensor.name
        );
        let Some(entry) = matrix.entries.get(&tensor.name) else {
            continue;
        };
        let uses_per_token = if tensor.is_routed_experts() {
            experts_used
        } else {
            1.0
        };
        let uses: f32 = entry.counts.iter().sum();
        assert_eq!(uses, 512.0 * uses_per_token, "{}", tensor.name);
    }
}

#[test]
fn tied_embeddings_are_covered_as_the_output_tensor() {
    let sandbox = Sandbox::new();
    sandbox.without_tensor("tied.gguf", "output.weight");
    sandbox.succeeds("imatrix -m tied.gguf -t 1 -c 128 --chunks 2 -o i.gguf");
    let matrix = matrix_in(&sandbox, "i.gguf");
    assert_eq!(matrix.entries["token_embd.weight"].counts, [256.0]);
}

#[test]
fn experts_that_the_text_seldom_reached_are_reported() {
    let sandbox = Sandbox::with(of_family(Family::Experts));
    let ran = sandbox.succeeds("imatrix -m m.gguf -t 1 -c 8 --chunks 2 -o i.gguf");
    assert_says(ran.stderr, "seldom reached");
    assert_says(ran.stdout, "Experts that got fewer than 32 tokens");

    let on_more_text = sandbox.json("imatrix -m m.gguf -t 1 --chunks 8 -o i.gguf");
    assert_eq!(on_more_text["experts"]["never_reached"], 0);
}

#[test]
#[cfg(target_os = "linux")]
fn a_ram_budget_changes_no_byte() {
    let sandbox = Sandbox::with(of_family(Family::Experts));
    sandbox.succeeds(&format!("{MAKE} -o resident.gguf"));
    sandbox.succeeds(&format!("{MAKE} -o paged.gguf --ram 400MiB"));
    assert_same_bytes(
        &sandbox.bytes("paged.gguf"),
        &sandbox.bytes("resident.gguf"),
    );
}

#[test]
fn conversations_calibrate_through_the_template() {
    let sandbox = Sandbox::new();
    let text = prose(4000);
    let answers = text.split_terminator(". ");
    sandbox.write_lines("chats.jsonl", answers.map(|answer| chat("Go on.", answer)));
    let summary = sandbox.json(&format!("{MAKE} --calibration chats.jsonl -o i.gguf"));
    assert_eq!(summary["datasets"][0], "chats.jsonl");
    assert_eq!(summary["chunks"], 4);
}

#[test]
fn it_replaces_a_matrix_but_never_a_model_or_its_text() {
    let sandbox = Sandbox::new();
    sandbox.model("other", other_weights());
    sandbox.write("text.txt", prose(3000));
    sandbox.succeeds(&format!("{MAKE} -o i.gguf"));
    sandbox.succeeds(&format!("{MAKE} -o i.gguf"));
    sandbox.refuses(&format!("{MAKE} -o other.gguf"), "is a model");
    sandbox.refuses(&format!("{MAKE} -o m.gguf"), "is an input");
    sandbox.refuses(
        &format!("{MAKE} --calibration text.txt -o text.txt"),
        "is an input",
    );
}

#[test]
fn auto_in_a_spec_makes_the_same_matrix_and_overlap_is_warned_of() {
    let sandbox = Sandbox::new();
    sandbox.write("text.txt", prose(4000));
    sandbox.succeeds("imatrix -m m.gguf -t 1 --calibration text.txt -o i.gguf");
    let score = |spec: &str| {
        sandbox.json(&format!(
            "score {SHORT} --axes kld --chunks 2 --candidate {spec}"
        ))
    };

    let plain = score("quant=q4_0");
    let from_file = score("quant=q4_0,imatrix=i.gguf");
    let auto = score("quant=q4_0,imatrix=auto,calibration=text.txt");
    assert_eq!(mean_kld(&auto, 0), mean_kld(&from_file, 0));
    assert_ne!(mean_kld(&auto, 0), mean_kld(&plain, 0));

    // That text is the start of the embedded corpus.
    for record in [from_file, auto] {
        assert_says(&record["warnings"], "overlaps the scoring corpus");
    }
    let on_other_text = score("quant=q4_0,imatrix=auto");
    assert_never_says(&on_other_text["warnings"], "overlaps");
}

#[test]
#[ignore = "needs llama.cpp builds; run make test"]
fn it_agrees_with_llama_imatrix_and_llama_quantize_reads_it() {
    let sandbox = Sandbox::with(of_family(Family::Experts));
    sandbox.write("text.txt", prose(4000));
    sandbox.succeeds(&format!("{MAKE} --calibration text.txt -o ours.gguf"));
    let run = |program: &str, arguments: &str| {
        let mut command = Command::new(format!("{}/{program}", llama_build("9222")));
        assert_succeeds(
            command
                .args(arguments.split(' '))
                .current_dir(sandbox.path("")),
        );
    };

    run(
        "llama-imatrix",
        "-m m.gguf -f text.txt -c 128 -b 128 --chunks 4 --process-output --no-escape -t 1 \
         -o theirs.gguf",
    );
    let ours = matrix_in(&sandbox, "ours.gguf");
    let theirs = matrix_in(&sandbox, "theirs.gguf");
    assert_eq!(ours.entries.len(), theirs.entries.len());
    assert_below(largest_difference(&ours, &theirs), 0.02);

    run(
        "llama-quantize",
        "--imatrix ours.gguf m.gguf q.gguf iq4_nl 1",
    );
    let metadata = sandbox.open_model("q.gguf").metadata;
    let entries = metadata.count("quantize.imatrix.entries_count");
    assert_eq!(entries, Some(ours.entries.len() as u64));
}
