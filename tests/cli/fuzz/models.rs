//! Models, and the files that quants are made with.

use super::driver::{fuzz, fuzz_file};
use crate::sandbox::*;
use refract::internals::ggml::TensorType;
use refract::internals::kv_state::shape::CacheShape;
use refract::internals::model::ModelFile;
use refract::internals::model::gguf::{Kind, Metadata, Tensor, Value, Writer};
use refract::internals::spec::Variant;
use refract::internals::weights::output::{Destination, QuantName};
use refract::internals::weights::{imatrix, overrides, ternary};

#[test]
fn gguf() {
    let variant: Variant = "experts=ternary,experts-type=q2_0,quant=q4_0"
        .parse()
        .unwrap();
    let options = ternary::Options::of_recipe(&variant.recipe).unwrap();
    let header = &fixture("formats/model.gguf")[..8000];
    fuzz_file("gguf", header, |path| {
        let Ok(model) = ModelFile::open_headers(path) else {
            return false;
        };
        let shape = CacheShape::of(&model);
        let needs = ternary::needs(&model, &options, 1);
        shape.is_ok() && needs.is_ok()
    });
    fuzz_origin_of_quant();
}

/// A quant's origin is read to learn whether refract wrote it, and so may replace it.
fn fuzz_origin_of_quant() {
    let source = ModelFile::open(&project("tests/fixtures/formats/model.gguf")).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let destination = Destination::Folder {
        path: folder.path().into(),
        stem: Some("m".into()),
    };
    let name = QuantName {
        preset: "q4_0",
        bits_per_weight: None,
    };
    let earlier = folder.path().join("m-Q4_0.gguf");
    let header = &fixture("formats/quant-v1.gguf")[..8000];
    fuzz("origin", header, |bytes| {
        std::fs::write(&earlier, bytes).unwrap();
        destination.target(&source, &name, &[]) == earlier
    });
}

#[test]
fn recipe_file() {
    let sound = b"^blk\\.0\\.attn_v\\.weight$=q8_0\r\nffn_(up|gate)=Q4_K # most\n";
    fuzz("recipe", sound, |bytes| {
        overrides::parse(&String::from_utf8_lossy(bytes)).is_ok()
    });
}

#[test]
fn importance_matrix() {
    let sound = importance_matrix_of("w", 2, &[4.0, 6.0]);
    let matrix = imatrix::parse(&sound).unwrap();
    assert_eq!(matrix.entries["w"].means, [2.0, 3.0]);
    fuzz("imatrix", &sound, |bytes| imatrix::parse(bytes).is_some());
    fuzz("imatrix-gguf", &matrix_as_gguf(), |bytes| {
        imatrix::parse(bytes).is_some()
    });
}

/// An importance matrix of one tensor with two experts, whose values are all zero.
fn matrix_as_gguf() -> Vec<u8> {
    let hashes = vec![Value::Scalar(Kind::U64, 7u64.to_le_bytes())];
    let mut metadata = Metadata::default();
    metadata.set("imatrix.datasets", Value::texts(["a.txt"]));
    metadata.set("imatrix.chunk_count", 3u32);
    metadata.set(
        "refract.imatrix.fingerprint_v1",
        Value::Array(Kind::U64, hashes),
    );
    let tensors = vec![
        Tensor::planned("w.in_sum2", vec![4, 2], TensorType::F32).unwrap(),
        Tensor::planned("w.counts", vec![1, 2], TensorType::F32).unwrap(),
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    Writer::start(file.as_file(), &metadata, tensors).unwrap();
    std::fs::read(file.path()).unwrap()
}
