//! Downloads that wait for their cells, and go when the disk is short.

use super::names::{file_of, split_files};
use super::stand_in::Hub;
use crate::sandbox::*;

const QUICK: &str = "-m m.gguf -t 1 -c 64 --at-ctx 256 --axes kld --chunks 2 --models hf:o/n";
const BLOBS: &str = "hf/models--o--n/blobs";
const SNAPSHOT: &str = "hf/models--o--n/snapshots/abc";

/// A repository of three quants, the smallest in two shards.
fn with_repository() -> Sandbox {
    let mut sandbox = Sandbox::new();
    let mut files = split_files(&sandbox, "n-Q4_0", quantized_to("q4_0"));
    files.push(file_of(&sandbox, "n-Q5_1.gguf", quantized_to("q5_1")));
    files.push(file_of(&sandbox, "n-Q8_0.gguf", quantized_to("q8_0")));
    Hub::start(&mut sandbox, files);
    sandbox
}

#[test]
fn pick_downloads_only_what_it_measures() {
    let sandbox = with_repository();
    let pick = format!("pick {QUICK} --ctk f16 --max-kld 100");
    sandbox.json(&format!("{pick} --dry-run"));
    assert_eq!(sandbox.listing(BLOBS), [""; 0]);

    let picked = sandbox.json(&pick);
    let shards = ["n-Q4_0-00001-of-00002.gguf", "n-Q4_0-00002-of-00002.gguf"];
    assert_eq!(sandbox.listing(SNAPSHOT), shards);

    let swept = sandbox.json(&format!("sweep {QUICK} --no-speed"));
    assert_eq!(
        column(&picked["candidates"], "effective"),
        column(&swept["candidates"], "effective")
    );
    // A file has the same key before and after its download.
    let again = sandbox.json(&format!("sweep {QUICK} --no-speed"));
    assert_eq!(chunk_passes(&again), 0);
}

#[test]
fn a_short_disk_loses_only_what_the_run_downloaded() {
    let sandbox = with_repository();
    sandbox.succeeds("fetch hf:o/n:Q5_1");
    let blobs_before = sandbox.listing(BLOBS);
    let sweep = format!("sweep {QUICK} --no-speed");
    let plan = sandbox.json(&format!("{sweep} --dry-run"));
    let room = number(&plan["disk_bytes"]) - 1.0;

    let record = sandbox.json(&format!("{sweep} --run-disk {room}B"));
    assert_eq!(column(&record["candidates"], "status"), ["ok"; 3]);
    assert_eq!(sandbox.listing(SNAPSHOT), ["n-Q5_1.gguf"]);
    assert_eq!(sandbox.listing(BLOBS), blobs_before);

    assert_eq!(chunk_passes(&sandbox.json(&sweep)), 0);
    assert_eq!(sandbox.listing(BLOBS), blobs_before);
}
