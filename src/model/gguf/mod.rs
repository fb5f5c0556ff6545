//! GGUF headers: metadata and the table of tensors.

mod read;
mod tensor;
mod value;
mod write;

pub use tensor::{Tensor, is_down_projection, layer_of};
pub use value::{Kind, TokenType, Value};
pub use write::Writer;

/// Tensors start at multiples of this many bytes, unless the header says otherwise.
pub const DEFAULT_ALIGNMENT: u64 = 32;

/// All that a GGUF file holds before its tensors' data.
#[derive(Clone, Debug, PartialEq)]
pub struct Header {
    pub metadata: Metadata,
    pub tensors: Vec<Tensor>,
}

/// A header's keys and their values, in the order of the file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metadata {
    pub entries: Vec<(String, Value)>,
}

impl Metadata {
    pub fn get(&self, key: &str) -> Option<&Value> {
        let (_, value) = self.entries.iter().find(|(name, _)| name == key)?;
        Some(value)
    }

    /// The key's value, if it is UTF-8 text.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_text()
    }

    /// The key's value, if it is a whole number that is not negative.
    pub fn count(&self, key: &str) -> Option<u64> {
        self.get(key)?.as_count()
    }

    /// Adds a key at the end, and removes any earlier value of it.
    pub fn set(&mut self, key: impl Into<String>, value: impl Into<Value>) {
        let key = key.into();
        self.entries.retain(|(name, _)| *name != key);
        self.entries.push((key, value.into()));
    }

    /// Each tensor's data starts at a multiple of this many bytes.
    fn alignment(&self) -> u64 {
        self.count("general.alignment").unwrap_or(DEFAULT_ALIGNMENT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ggml::TensorType;
    use proptest::prelude::*;

    fn sample_metadata() -> Metadata {
        let mut metadata = Metadata::default();
        metadata.set("text", "é");
        metadata.set("negative", -3);
        metadata.set("half", 0.5f32);
        metadata.set("list", Value::texts(["a", ""]));
        metadata
    }

    /// A file of two tensors, the second of which is filled with sevens.
    fn sample_file() -> Vec<u8> {
        let tensor = |name| Tensor::planned(name, vec![3, 1], TensorType::F32).unwrap();
        let tensors = vec![tensor("a"), tensor("b")];
        let file = tempfile::NamedTempFile::new().unwrap();
        let writer = Writer::start(file.as_file(), &sample_metadata(), tensors).unwrap();
        writer.write("b", 0, &[7; 12]).unwrap();
        std::fs::read(&file).unwrap()
    }

    #[test]
    fn a_written_file_reads_back() {
        let bytes = sample_file();
        let Header { metadata, tensors } = Header::parse(&bytes[..], bytes.len() as u64).unwrap();
        assert_eq!(metadata, sample_metadata());
        assert_eq!(metadata.count("negative"), None);
        assert_eq!(metadata.get("half").unwrap().as_number(), Some(0.5));
        assert_eq!(bytes[tensors[1].offset as usize..][..12], [7; 12]);
    }

    proptest! {
        #![proptest_config(crate::seeded::cases(2000))]
        #[test]
        fn a_damaged_header_is_refused_or_stays_self_consistent(
            at: prop::sample::Index,
            junk in prop::collection::vec(any::<u8>(), 1..9),
        ) {
            let mut bytes = sample_file();
            let at = at.index(bytes.len() - junk.len());
            bytes[at..at + junk.len()].copy_from_slice(&junk);
            if let Ok(header) = Header::parse(&bytes[..], bytes.len() as u64) {
                for tensor in &header.tensors {
                    prop_assert!(tensor.offset.checked_add(tensor.bytes).is_some());
                }
            }
        }
    }
}
