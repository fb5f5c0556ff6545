use crate::sandbox::*;
use refract::internals::disk::container::{Reader, Writer};
use refract::internals::generate::Engine;
use refract::internals::kv_state::file::{FORMAT, Header, Saved};
use refract::internals::model::ModelFile;
use refract::internals::stats::closeness::Closeness;

const TEXT: &str = "The lighthouse keeper counted the ships each evening, and wrote their names in a green book that nobody else had ever read.";

fn save(sandbox: &Sandbox, name: &str, spec: &str) {
    sandbox.json(&format!(
        "kv save -m m.gguf -t 1 --kv {spec} -p '{TEXT}' -o {name}"
    ));
}

#[test]
fn another_process_restores_the_very_same_logits() {
    let caches = [
        (Family::Dense, "ctk=f16"),
        (Family::Dense, "ctk=q8_0,ctv=q8_0"),
        (Family::Dense, Q4),
        (Family::Dense, "fa=off"),
        (Family::Window, "ctk=f16"),
        (Family::Recurrent, "ctk=f16"),
    ];
    for (family, spec) in caches {
        let sandbox = Sandbox::with(Tiny {
            family,
            ..Tiny::default()
        });
        save(&sandbox, "a.kv", spec);
        let (file, variant, saved) = (
            ModelFile::open(&sandbox.path("m.gguf")).unwrap(),
            spec.parse().unwrap(),
            Saved::open(&sandbox.path("a.kv")).unwrap(),
        );
        let [unbroken, restored] = [false, true].map(|restores| {
            let mut engine = Engine::open(&file, &variant, 256, 1, 1).unwrap();
            let held = &saved.header.tokens;
            assert!(if restores {
                saved
                    .restore(&Header::of(&file, &variant, &engine).unwrap(), &mut engine)
                    .unwrap()
            } else {
                engine.prefill(held, None, &mut |_| true).is_ok()
            });
            assert_eq!(
                engine
                    .prefill(&[&held[..], &[300, 400, 500]].concat(), None, &mut |_| true)
                    .unwrap(),
                Some(held.len())
            );
            engine.logits().to_vec()
        });
        // Restoring moves a window's cells, which changes rounding.
        assert!(
            Closeness::between(&unbroken, &restored)
                .unwrap()
                .relative_error
                <= if family == Family::Window { 2e-3 } else { 0.0 },
            "{family:?} {spec}"
        );
    }
}

#[test]
fn a_wrong_or_damaged_state_is_refused_and_an_old_one_is_rebuilt() {
    let sandbox = Sandbox::new();
    save(&sandbox, "a.kv", Q4);
    let appended = sandbox.json("kv restore a.kv -t 1 -p ' Then' -n 6");
    assert!(
        number(&appended["reused_tokens"]) > 50.0
            && (1.0..5.0).contains(&number(&appended["recomputed_tokens"]))
    );
    assert_eq!(
        sandbox.json(&format!("kv restore a.kv -t 1 -p '{TEXT} Then' -n 6"))["tokens"],
        appended["tokens"]
    );

    save(&sandbox, "q.kv", "quant=q8_0");
    assert_eq!(
        sandbox.json("kv restore q.kv -m m.gguf -t 1 -n 1")["recomputed_tokens"],
        0
    );
    sandbox.model(
        "other",
        Tiny {
            seed: 2,
            ..Tiny::default()
        },
    );
    let mut bytes = sandbox.bytes("a.kv");
    sandbox.write("cut.kv", &bytes[..bytes.len() - 100]);
    let middle = bytes.len() / 2;
    bytes[middle] ^= 4;
    sandbox.write("flipped.kv", bytes);
    let cases = [
        ("a.kv -m other.gguf", "another model"),
        ("a.kv --kv ctk=q8_0", "saved with ctk=q4_0"),
        (&format!("a.kv --kv {Q4},attn_rot_disable=1"), "rotation"),
        ("cut.kv", "truncated"),
        ("flipped.kv", "checksum"),
    ];
    cases
        .iter()
        .for_each(|(flags, cause)| sandbox.refuses(&format!("kv restore {flags} -n 1"), cause));

    let (reader, mut writer) = (
        Reader::open(&sandbox.path("a.kv"), &FORMAT).unwrap(),
        Writer::create(&sandbox.path("old.kv"), &FORMAT).unwrap(),
    );
    writer
        .push_json(&Header {
            llama_cpp: "older".into(),
            ..reader.get_json(0).unwrap()
        })
        .unwrap();
    (1..3).for_each(|frame| writer.push_bytes(&reader.bytes(frame).unwrap()).unwrap());
    writer.finish().unwrap();
    let rebuilt = sandbox.exits(0, "kv restore old.kv -t 1 -n 1 --json");
    assert_says(&rebuilt.stderr, "rebuilt from its tokens");
    assert_eq!(rebuilt.json()["reused_tokens"], 0);
}

fn exported(sandbox: &Sandbox, spec: &str, tensor: &str) -> (Vec<usize>, Vec<f32>) {
    save(sandbox, "e.kv", spec);
    sandbox.exits(0, "kv export e.kv -o e.safetensors");
    let bytes = sandbox.bytes("e.safetensors");
    let view = safetensors::SafeTensors::deserialize(&bytes)
        .unwrap()
        .tensor(tensor)
        .unwrap();
    (
        view.shape().to_vec(),
        bytemuck::pod_collect_to_vec(view.data()),
    )
}

#[test]
fn exports_undo_rotation_and_transposition() {
    let sandbox = Sandbox::new();
    for side in ["k", "v"] {
        let (shape, plain) = exported(&sandbox, "ctk=f16", side);
        assert_eq!([shape[0], shape[1], shape[3]], [2, 2, 64]);
        let first_layer_error = |spec| {
            Closeness::between(&plain[..plain.len() / 2], &exported(&sandbox, spec, side).1)
                .unwrap()
                .relative_error
        };
        assert!(
            first_layer_error("fa=off") == 0.0
                && (0.001..0.008).contains(&first_layer_error("ctk=q8_0,ctv=q8_0"))
        );
    }
    sandbox.model(
        "m",
        Tiny {
            family: Family::Window,
            ..Tiny::default()
        },
    );
    assert!(
        exported(&sandbox, "ctk=f16", "k.window").0[2] == 32
            && exported(&sandbox, "ctk=f16", "v.global").0[2] > 50
    );
    let sections = &sandbox.json("kv inspect -m m.gguf")["sections"];
    assert!(
        sections[1]["window_tokens"] == 32 && sections[0]["bytes_per_token"]["q4_0"] == 144,
        "{sections}"
    );
    sandbox.model(
        "m",
        Tiny {
            family: Family::Recurrent,
            ..Tiny::default()
        },
    );
    save(&sandbox, "r.kv", "ctk=f16");
    sandbox.refuses("kv export r.kv -o r.safetensors", "recurrent state");
}

#[test]
fn simulated_rounding_tracks_the_real_cache() {
    let sandbox = Sandbox::new();
    let diff = sandbox.json(&format!(
        "kv diff -m m.gguf -t 1 --kv {Q4} --attribute -c 128 --chunks 4 --out diff"
    ));
    assert!(
        (0.06..0.12).contains(&number(&diff["layers"][0]["relative_error"]))
            && sandbox.path("diff/kv-attribution.png").exists()
    );
    let found = &diff["attribution"];
    assert!(
        (number(&found["all_layers"]) / number(&found["real"]) - 1.0).abs() < 0.25,
        "{found}"
    );
    assert!(
        found["layers"].as_array().unwrap().len() == 4
            && number(&found["layers"][0]["mean_kld"]) < number(&found["all_layers"])
    );
    let rows =
        &sandbox.json("kv ttft -m m.gguf -t 1 --lengths 64,256 --types f16,q4_0 --runs 1")["rows"];
    assert!(
        rows[3]["tokens"] == 256
            && number(&rows[3]["state_bytes"]) < number(&rows[1]["state_bytes"]) / 3.0
    );
}

#[test]
fn a_word_that_would_crash_the_tokenizer_is_refused() {
    let (sandbox, word) = (Sandbox::new(), "a".repeat(9000));
    for command in ["kv save -o a.kv", "chat"] {
        sandbox.refuses(&format!("{command} -m m.gguf -p {word}"), "without a break");
    }
}
