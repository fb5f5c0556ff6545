//! GGUF headers: metadata and the table of tensors.

mod read;
mod write;

pub use write::Writer;

use crate::ggml::TensorType;

const MAGIC: &[u8; 4] = b"GGUF";
const DEFAULT_ALIGNMENT: u64 = 32;

/// Scalars keep their type number and little-endian bytes, so that a copy is exact.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Scalar(Kind, [u8; 8]),
    Text(Vec<u8>),
    Array(Kind, Vec<Value>),
}

/// In the order of their type numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    F32,
    Bool,
    Text,
    Array,
    U64,
    I64,
    F64,
}

impl Kind {
    fn from_id(id: u32) -> Option<Self> {
        use Kind::*;
        [
            U8, I8, U16, I16, U32, I32, F32, Bool, Text, Array, U64, I64, F64,
        ]
        .get(id as usize)
        .copied()
    }

    /// Of a scalar, or of the length that opens a text.
    fn width(self) -> usize {
        match self {
            Self::U8 | Self::I8 | Self::Bool => 1,
            Self::U16 | Self::I16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            _ => 8,
        }
    }
}

impl Value {
    fn kind(&self) -> Kind {
        match self {
            Self::Scalar(kind, _) => *kind,
            Self::Text(_) => Kind::Text,
            Self::Array(..) => Kind::Array,
        }
    }

    /// A whole number of any width that is not negative.
    pub fn as_count(&self) -> Option<u64> {
        let Self::Scalar(kind, bytes) = self else {
            return None;
        };
        match kind {
            Kind::F32 | Kind::F64 => None,
            Kind::I8 | Kind::I16 | Kind::I32 | Kind::I64 if bytes[kind.width() - 1] >= 0x80 => None,
            _ => Some(u64::from_le_bytes(*bytes)),
        }
    }

    pub fn as_number(&self) -> Option<f64> {
        match self {
            Self::Scalar(Kind::F32, bytes) => {
                Some(f32::from_bits(u64::from_le_bytes(*bytes) as u32).into())
            }
            Self::Scalar(Kind::F64, bytes) => Some(f64::from_le_bytes(*bytes)),
            _ => self.as_count().map(|count| count as f64),
        }
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(bytes) = self {
            std::str::from_utf8(bytes).ok()
        } else {
            None
        }
    }

    pub fn as_array(&self) -> Option<&[Value]> {
        if let Self::Array(_, items) = self {
            Some(items)
        } else {
            None
        }
    }

    pub fn texts<T: AsRef<str>>(texts: impl IntoIterator<Item = T>) -> Self {
        Self::Array(
            Kind::Text,
            texts.into_iter().map(|text| text.as_ref().into()).collect(),
        )
    }
}

macro_rules! scalars {
    ($($type:ty => $kind:ident, $bits:expr;)*) => {$(
        impl From<$type> for Value {
            fn from(value: $type) -> Self {
                Self::Scalar(Kind::$kind, u64::from($bits(value)).to_le_bytes())
            }
        }
    )*};
}
scalars! {
    u16 => U16, u32::from;
    u32 => U32, std::convert::identity;
    i32 => I32, i32::cast_unsigned;
    f32 => F32, f32::to_bits;
    bool => Bool, u32::from;
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metadata(pub Vec<(String, Value)>);

impl Metadata {
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.0
            .iter()
            .find(|(name, _)| name == key)
            .map(|(_, value)| value)
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_text()
    }

    pub fn count(&self, key: &str) -> Option<u64> {
        self.get(key)?.as_count()
    }

    pub fn set(&mut self, key: impl Into<String>, value: impl Into<Value>) {
        let key = key.into();
        self.0.retain(|(name, _)| *name != key);
        self.0.push((key, value.into()));
    }

    fn alignment(&self) -> u64 {
        self.count("general.alignment").unwrap_or(DEFAULT_ALIGNMENT)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    pub name: String,
    /// The row length comes first.
    pub shape: Vec<u64>,
    /// A fork's files may hold types that the linked ggml does not know.
    pub type_id: u32,
    /// From the start of its file.
    pub offset: u64,
    pub bytes: u64,
}

impl Tensor {
    /// A tensor that is yet to be written.
    pub fn planned(
        name: impl Into<String>,
        shape: Vec<u64>,
        kind: TensorType,
    ) -> anyhow::Result<Self> {
        let name = name.into();
        let whole_rows = shape.first().and_then(|&row| kind.bytes(row)).is_some();
        let bytes = kind.bytes(shape.iter().product()).filter(|_| whole_rows);
        let bytes = bytes.ok_or_else(|| {
            anyhow::anyhow!(
                "the rows of {name} are not whole {kind} blocks of {}",
                kind.block()
            )
        })?;
        Ok(Self {
            name,
            shape,
            type_id: kind.id(),
            offset: 0,
            bytes,
        })
    }

    pub fn kind(&self) -> Option<TensorType> {
        TensorType::from_id(self.type_id)
    }

    pub fn values(&self) -> u64 {
        self.shape.iter().product()
    }

    pub fn layer(&self) -> Option<usize> {
        layer_of(&self.name)
    }

    /// One projection of all of a layer's routed experts, one after another.
    pub fn is_routed_experts(&self) -> bool {
        self.name.ends_with("_exps.weight")
            && self.name.contains(".ffn_")
            && self.shape.len() == 3
            && self.layer().is_some()
    }
}

/// The N of `blk.N.`.
pub fn layer_of(name: &str) -> Option<usize> {
    name.strip_prefix("blk.")?.split('.').next()?.parse().ok()
}

#[derive(Clone, Debug, PartialEq)]
pub struct Header {
    pub metadata: Metadata,
    pub tensors: Vec<Tensor>,
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn sample() -> (Metadata, Vec<u8>) {
        let mut metadata = Metadata::default();
        metadata.set("text", "é");
        metadata.set("negative", -3);
        metadata.set("half", 0.5f32);
        metadata.set("list", Value::texts(["a", ""]));
        let tensors =
            ["a", "b"].map(|name| Tensor::planned(name, vec![3, 1], TensorType::F32).unwrap());
        let file = tempfile::NamedTempFile::new().unwrap();
        let writer = Writer::start(file.as_file(), &metadata, tensors.to_vec()).unwrap();
        writer.write("b", 0, &[7; 12]).unwrap();
        (metadata, std::fs::read(&file).unwrap())
    }

    #[test]
    fn a_written_file_reads_back() {
        let (metadata, bytes) = sample();
        let header = Header::parse(&bytes[..], bytes.len() as u64).unwrap();
        assert_eq!(header.metadata, metadata);
        assert_eq!(
            (
                metadata.count("negative"),
                metadata.get("half").unwrap().as_number()
            ),
            (None, Some(0.5))
        );
        assert_eq!(bytes[header.tensors[1].offset as usize..][..12], [7; 12]);
    }

    proptest! {
        #![proptest_config(crate::seeded::cases(2000))]
        #[test]
        fn a_damaged_header_is_refused_or_stays_self_consistent(at: prop::sample::Index, junk in prop::collection::vec(any::<u8>(), 1..9)) {
            let mut bytes = sample().1;
            let at = at.index(bytes.len() - junk.len());
            bytes[at..at + junk.len()].copy_from_slice(&junk);
            if let Ok(header) = Header::parse(&bytes[..], bytes.len() as u64) {
                prop_assert!(header.tensors.iter().all(|tensor| tensor.offset.checked_add(tensor.bytes).is_some()));
            }
        }
    }
}
