//! Quants, revisions and whole repositories, by their names on the hub.

use super::fetched;
use super::stand_in::{File, Hub};
use crate::sandbox::*;

/// A file that holds a tiny model, which no other seed gives.
fn model_file(sandbox: &Sandbox, name: &str, seed: u64) -> File {
    let model = Tiny {
        seed,
        ..Tiny::default()
    };
    file_of(sandbox, name, model)
}

pub(super) fn file_of(sandbox: &Sandbox, name: &str, model: Tiny) -> File {
    sandbox.model("made", model);
    File::new(name, sandbox.bytes("made.gguf"))
}

/// The two shards of `STEM.gguf`.
pub(super) fn split_files(sandbox: &Sandbox, stem: &str, model: Tiny) -> Vec<File> {
    sandbox.model(stem, Tiny { shards: 2, ..model });
    let names = [1, 2].map(|number| format!("{stem}-0000{number}-of-00002.gguf"));
    let files = names.map(|name| File::new(&name, sandbox.bytes(&name)));
    files.into()
}

#[test]
fn a_tag_downloads_its_quant_and_no_other_file() {
    let mut sandbox = Sandbox::new();
    let mut files = split_files(&sandbox, "UD-Q4_K_XL/m-UD-Q4_K_XL", Tiny::default());
    let split_bytes: usize = files.iter().map(|file| file.bytes.len()).sum();
    let first_shard = files[0].bytes.clone();
    let medium = model_file(&sandbox, "m.Q4_K_M.gguf", 2);
    files.push(medium.clone());
    for other in ["m-BF16", "m-UD-Q4_K_M", "mmproj-F16", "a-Q8_0", "b-Q8_0"] {
        files.push(File::new(&format!("{other}.gguf"), other.into()));
    }
    let hub = Hub::start(&mut sandbox, files);

    assert_same_bytes(&fetched(&sandbox, "hf:o/n:q4_k_m"), &medium.bytes);
    assert_same_bytes(&fetched(&sandbox, "hf:o/n:UD-Q4_K_XL"), &first_shard);
    let loosely = sandbox.succeeds("fetch hf:o/n:Q4_K_XL");
    assert_says(loosely.stderr, "taking UD-Q4_K_XL/m-UD-Q4_K_XL-00001");

    let choices = ":UD-Q4_K_XL, /a-Q8_0.gguf, /b-Q8_0.gguf, :BF16, :UD-Q4_K_M, :Q4_K_M";
    for name in ["hf:o/n:Q4_K", "hf:o/n:F16", "hf:o/n"] {
        sandbox.refuses(&format!("fetch {name}"), choices);
    }
    sandbox.refuses("fetch hf:o/n:Q8_0", "several files are tagged Q8_0");
    let bytes_sent = hub.state().file_bytes_sent;
    assert_eq!(bytes_sent, medium.bytes.len() + split_bytes);
}

#[test]
fn every_form_takes_a_revision_and_finds_it_again_offline() {
    let mut sandbox = Sandbox::new();
    let hub = Hub::start(&mut sandbox, Vec::new());
    let [newest, tagged, proposed] = [1, 2, 3].map(|seed| model_file(&sandbox, "m-F16.gguf", seed));
    let head = hub.publish("o/n", "main", vec![newest.clone()]);
    let old_commit = hub.publish("o/n", "v1", vec![tagged.clone()]);
    hub.publish("o/n", "refs/pr/7", vec![proposed.clone()]);
    let assert_each_is_found = |sandbox: &Sandbox| {
        for (name, file) in [
            ("hf:o/n@v1", &tagged),
            ("hf:o/n:F16@v1", &tagged),
            ("hf:o/n@v1:F16", &tagged),
            (&format!("hf:o/n/m-F16.gguf@{old_commit}"), &tagged),
            ("hf:o/n", &newest),
            ("hf:o/n@refs/pr/7", &proposed),
            ("hf:o/n/m-F16.gguf@refs/pr/7", &proposed),
            ("hf:o/n@refs/pr/7/m-F16.gguf", &proposed),
        ] {
            assert_same_bytes(&fetched(sandbox, name), &file.bytes);
        }
    };
    assert_each_is_found(&sandbox);
    sandbox.refuses("fetch hf:o/n@v2", "the hub has no o/n@v2");
    // As Hugging Face's own tools keep them.
    let refs = "hf/models--o--n/refs";
    assert_eq!(sandbox.listing(refs), ["main", "refs", "v1"]);
    assert_eq!(sandbox.text(&format!("{refs}/v1")), old_commit);

    sandbox.set_variable("HF_HUB_OFFLINE", "1");
    let listings_online = hub.state().listings_sent;
    assert_each_is_found(&sandbox);
    let by_short_commit = fetched(&sandbox, &format!("hf:o/n@{head:.8}"));
    assert_same_bytes(&by_short_commit, &newest.bytes);
    sandbox.refuses("fetch hf:o/n@v2", "o/n@v2 is not in the cache");
    sandbox.refuses("fetch hf:o/n:Q8_0", "in the cached copy of hf:o/n");
    assert_eq!(hub.state().listings_sent, listings_online);
}

#[test]
fn a_branch_that_moves_is_followed() {
    let mut sandbox = Sandbox::new();
    let hub = Hub::start(&mut sandbox, Vec::new());
    let [before, after] = [1, 2].map(|seed| model_file(&sandbox, "m.gguf", seed));
    for file in [&before, &after] {
        hub.publish("o/n", "fix/rope", vec![file.clone()]);
        assert_same_bytes(&fetched(&sandbox, "hf:o/n@fix/rope"), &file.bytes);
    }
    sandbox.set_variable("HF_HUB_OFFLINE", "1");
    assert_same_bytes(&fetched(&sandbox, "hf:o/n@fix/rope"), &after.bytes);
}

#[test]
fn one_sweep_compares_the_quants_of_two_publishers() {
    let mut sandbox = Sandbox::new();
    let hub = Hub::start(&mut sandbox, Vec::new());
    let mut anns = split_files(&sandbox, "Q8_0/m-Q8_0", quantized_to("q8_0"));
    anns.push(file_of(&sandbox, "m-Q4_0.gguf", quantized_to("q4_0")));
    anns.push(File::new("mmproj-F16.gguf", vec![1]));
    hub.publish("ann/m-GGUF", "main", anns);
    // Its Q4_0 has the same name as the other's, and more bits.
    let bobs = vec![
        File::new("m-F16.gguf", sandbox.bytes("m.gguf")),
        file_of(&sandbox, "m-Q4_0.gguf", quantized_to("q5_1")),
    ];
    hub.publish("bob/m-GGUF", "main", bobs);

    let line = "sweep -m hf:bob/m-GGUF:F16 --models hf:ann/m-GGUF hf:bob/m-GGUF \
                -t 1 -c 64 --chunks 2 --axes kld --no-speed";
    let record = sandbox.json(line);
    let cells = &record["candidates"];
    let names = ["ann/Q8_0", "ann/Q4_0", "bob/F16", "bob/Q4_0"];
    let titles = names.map(|name| format!("{name} f16/f16"));
    assert_eq!(column(cells, "name"), titles);
    assert_eq!(column(cells, "group"), ["ann", "ann", "bob", "bob"]);
    assert_eq!(mean_kld(&record, 2), 0.0);
    assert_above(mean_kld(&record, 3), mean_kld(&record, 0));
    assert_above(mean_kld(&record, 1), mean_kld(&record, 3));
    assert_eq!(hub.state().listings_sent, 2);

    sandbox.set_variable("HF_HUB_OFFLINE", "1");
    let again = sandbox.json(line);
    assert_eq!(column(&again["candidates"], "name"), titles);
    assert_eq!(chunk_passes(&again), 0);
}

#[test]
fn files_of_one_name_get_a_heat_map_for_each_publisher() {
    let mut sandbox = Sandbox::new();
    Hub::with_one_model(&mut sandbox);
    sandbox.succeeds(
        "sweep -m m.gguf --models hf:ann/n/m.gguf hf:bob/n/m.gguf --ctk f16,q4_0 --ctv f16,q4_0 \
         -t 1 -c 64 --chunks 2 --axes kld --no-speed --out out",
    );
    let page = sandbox.text("out/report.html");
    assert_says(&page, "by K and V type: weights=ann/m");
    assert_says(&page, "by K and V type: weights=bob/m");
}

#[test]
fn cells_are_named_by_what_tells_them_apart() {
    let mut sandbox = Sandbox::new();
    let hub = Hub::start(&mut sandbox, Vec::new());
    let model = sandbox.bytes("m.gguf");
    let files = |names: &[&str]| {
        let files = names.iter().map(|name| File::new(name, model.clone()));
        files.collect()
    };
    hub.publish("ann/a", "main", files(&["x-Q4_0.gguf", "y-Q4_0.gguf"]));
    hub.publish("ann/b", "v1", files(&["m-Q4_0.gguf", "m-Q8_0.gguf"]));
    hub.publish("bob/single", "main", files(&["m-Q4_0.gguf"]));
    hub.publish("cy/tensors", "main", files(&["model.safetensors"]));
    hub.publish("dee/text", "main", files(&["README.md"]));

    let plan = sandbox.json(
        "sweep -m m.gguf --models hf:ann/a hf:ann/b@v1 hf:bob/single hf:cy/tensors \
         --candidate model=hf:ann/b:Q8_0@v1 --ctk q8_0 -c 64 --axes kld --no-floor --dry-run",
    );
    assert_eq!(
        column(&plan["cells"], "name"),
        [
            "the reference",
            "ann/a/x-Q4_0 q8_0/f16",
            "ann/a/y-Q4_0 q8_0/f16",
            "ann/b@v1/Q4_0 q8_0/f16",
            "ann/b@v1/Q8_0 q8_0/f16",
            "single q8_0/f16",
            "tensors q8_0/f16",
            "ann/b:Q8_0@v1 f16/f16",
        ]
    );
    sandbox.refuses("sweep -m m.gguf --models hf:dee/text", "neither a GGUF");
    sandbox.refuses("fetch hf:cy/tensors:Q8_0", "holds no GGUF");
}

/// A hash that is remembered is not worked out again, by this command's workers or a later one.
#[test]
fn the_hash_that_checked_a_download_is_remembered() {
    let mut sandbox = Sandbox::new();
    let wide = Tiny {
        width: 256,
        layers: 4,
        ..Tiny::default()
    };
    let shards = split_files(&sandbox, "s", wide);
    let mut hashes = Vec::new();
    for shard in &shards {
        hashes.push(refract::internals::disk::digest::of_bytes(&shard.bytes));
    }
    Hub::start(&mut sandbox, shards);
    sandbox.succeeds("fetch hf:o/n");

    let names = sandbox.listing("cache/hashes");
    let read = |name: &String| sandbox.text(&format!("cache/hashes/{name}"));
    let remembered: String = names.iter().map(read).collect();
    for hash in hashes {
        assert_says(&remembered, &hash);
    }
}
