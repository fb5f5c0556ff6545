//! The header of a KV state as version 1 stores it.
//!
//! The names and the order of the fields here are the format, and released files must keep
//! opening, so a field may only be added with a default. Another layout is another version, with
//! types of its own.

use crate::kv_state::shape;
use crate::spec::Variant;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The fields mean what those of [`super::Header`] do.
#[derive(Serialize, Deserialize)]
pub struct Header {
    model: String,
    model_sha256: String,
    /// Stored as the text of its spec, which does not depend on the names of its fields.
    variant: Variant,
    rotations: Vec<[u32; 2]>,
    rope: BTreeMap<String, f64>,
    llama_cpp: String,
    shape: CacheShape,
    cell_extra_bytes: u64,
    tokens: Vec<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    long_rope: Option<bool>,
}

#[derive(Serialize, Deserialize)]
struct CacheShape {
    architecture: String,
    layers: usize,
    sections: Option<Vec<SectionShape>>,
    mla: bool,
    recurrent: bool,
}

#[derive(Serialize, Deserialize)]
struct SectionShape {
    sliding: bool,
    window_tokens: Option<u64>,
    layers: Vec<usize>,
    kv_heads: Vec<Option<u64>>,
    k_head_size: Option<u64>,
    v_head_size: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    tokens_per_row: Option<u64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    indexer: bool,
}

impl From<super::Header> for Header {
    fn from(header: super::Header) -> Self {
        Self {
            model: header.model,
            model_sha256: header.model_sha256,
            variant: header.variant,
            rotations: header.rotations,
            rope: header.rope,
            llama_cpp: header.llama_cpp,
            shape: header.shape.into(),
            cell_extra_bytes: header.cell_extra_bytes,
            tokens: header.tokens,
            long_rope: header.long_rope,
        }
    }
}

impl From<Header> for super::Header {
    fn from(stored: Header) -> Self {
        Self {
            model: stored.model,
            model_sha256: stored.model_sha256,
            variant: stored.variant,
            rotations: stored.rotations,
            rope: stored.rope,
            llama_cpp: stored.llama_cpp,
            shape: stored.shape.into(),
            cell_extra_bytes: stored.cell_extra_bytes,
            tokens: stored.tokens,
            long_rope: stored.long_rope,
        }
    }
}

impl From<shape::CacheShape> for CacheShape {
    fn from(shape: shape::CacheShape) -> Self {
        Self {
            architecture: shape.architecture,
            layers: shape.layers,
            sections: shape.sections.map(convert_each),
            mla: shape.mla,
            recurrent: shape.recurrent,
        }
    }
}

impl From<CacheShape> for shape::CacheShape {
    fn from(stored: CacheShape) -> Self {
        let mut shape = Self {
            architecture: stored.architecture,
            layers: stored.layers,
            sections: stored.sections.map(convert_each),
            mla: stored.mla,
            recurrent: stored.recurrent,
        };
        if shape.is_ambiguous() {
            shape.sections = None;
        }
        shape
    }
}

impl From<shape::SectionShape> for SectionShape {
    fn from(section: shape::SectionShape) -> Self {
        Self {
            sliding: section.sliding,
            window_tokens: section.window_tokens,
            layers: section.layers,
            kv_heads: section.kv_heads,
            k_head_size: section.k_head_size,
            v_head_size: section.v_head_size,
            tokens_per_row: section.tokens_per_row,
            indexer: section.indexer,
        }
    }
}

impl From<SectionShape> for shape::SectionShape {
    fn from(stored: SectionShape) -> Self {
        Self {
            sliding: stored.sliding,
            window_tokens: stored.window_tokens,
            layers: stored.layers,
            kv_heads: stored.kv_heads,
            k_head_size: stored.k_head_size,
            v_head_size: stored.v_head_size,
            tokens_per_row: stored.tokens_per_row,
            indexer: stored.indexer,
        }
    }
}

fn convert_each<A, B: From<A>>(items: Vec<A>) -> Vec<B> {
    items.into_iter().map(B::from).collect()
}

#[cfg(test)]
mod tests {
    use crate::disk::container::Reader;
    use crate::kv_state::file::{FORMAT, HEADER_FRAME, Header};
    use std::path::Path;

    #[test]
    fn a_released_header_is_written_back_byte_for_byte() {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/formats/state-v1.kv");
        let reader = Reader::open(&path, &FORMAT).unwrap();
        let released = String::from_utf8(reader.bytes(HEADER_FRAME).unwrap()).unwrap();
        let header: Header = serde_json::from_str(&released).unwrap();
        assert_eq!(serde_json::to_string(&header).unwrap(), released);
    }
}
