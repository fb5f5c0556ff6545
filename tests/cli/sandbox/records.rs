//! Reads figures from the JSON that commands print.

use serde_json::Value;

/// A plain number, or the value of an estimate that has an interval.
#[track_caller]
pub fn number(value: &Value) -> f64 {
    match value.as_f64().or(value["value"].as_f64()) {
        Some(number) => number,
        None => panic!("not a number: {value}"),
    }
}

/// The items of an array.
#[track_caller]
pub fn items(value: &Value) -> &[Value] {
    match value.as_array() {
        Some(items) => items,
        None => panic!("not an array: {value}"),
    }
}

/// The field `key` of each item of an array.
#[track_caller]
pub fn column(array: &Value, key: &str) -> Vec<Value> {
    items(array).iter().map(|item| item[key].clone()).collect()
}

#[track_caller]
pub fn mean_kld(record: &Value, candidate: usize) -> f64 {
    number(&record["candidates"][candidate]["kld"]["mean"])
}

/// How many chunks the run put through a model, and did not find in the store.
#[track_caller]
pub fn chunk_passes(record: &Value) -> u64 {
    record["provenance"]["chunk_passes"].as_u64().unwrap()
}

/// The tokens that the first candidate was scored on, for a run with `--per-token`.
pub fn scored_text(record: &Value) -> String {
    items(&record["candidates"][0]["kld"]["per_token"])
        .iter()
        .map(|token| token["text"].as_str().unwrap())
        .collect()
}
