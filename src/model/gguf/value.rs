//! The values of a header's metadata.

/// A metadata value.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// A number or a boolean. It keeps its type and little-endian bytes, so that a copy is exact.
    Scalar(Kind, [u8; 8]),
    /// Bytes that need not be valid UTF-8.
    Text(Vec<u8>),
    /// The type of the items, and the items.
    Array(Kind, Vec<Value>),
}

/// The type of a value, with the number that stands for it in a file.
#[derive(Clone, Copy, Debug, PartialEq, strum::FromRepr)]
#[repr(u32)]
pub enum Kind {
    U8 = 0,
    I8 = 1,
    U16 = 2,
    I16 = 3,
    U32 = 4,
    I32 = 5,
    F32 = 6,
    Bool = 7,
    Text = 8,
    Array = 9,
    U64 = 10,
    I64 = 11,
    F64 = 12,
}

impl Kind {
    /// How many bytes a scalar of this type takes in a file.
    pub(super) fn width(self) -> usize {
        match self {
            Self::U8 | Self::I8 | Self::Bool => 1,
            Self::U16 | Self::I16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            _ => 8,
        }
    }
}

/// What llama.cpp takes a token for, with its number in `tokenizer.ggml.token_type`.
#[derive(Clone, Copy)]
pub enum TokenType {
    Normal = 1,
    Control = 3,
    UserDefined = 4,
    Unused = 5,
    Byte = 6,
}

impl Value {
    /// An array of texts.
    pub fn texts<T: AsRef<str>>(texts: impl IntoIterator<Item = T>) -> Self {
        let items = texts.into_iter().map(|text| text.as_ref().into());
        Self::Array(Kind::Text, items.collect())
    }

    /// The array for `tokenizer.ggml.token_type`.
    pub fn token_types(types: impl IntoIterator<Item = TokenType>) -> Self {
        let items = types.into_iter().map(|kind| Self::from(kind as i32));
        Self::Array(Kind::I32, items.collect())
    }

    /// A scalar whose bits are the low ones of `bits`.
    pub(super) fn scalar(kind: Kind, bits: impl Into<u64>) -> Self {
        Self::Scalar(kind, bits.into().to_le_bytes())
    }

    pub(super) fn kind(&self) -> Kind {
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
        let top_bit_is_set = bytes[kind.width() - 1] >= 0x80;
        match kind {
            Kind::F32 | Kind::F64 => None,
            Kind::I8 | Kind::I16 | Kind::I32 | Kind::I64 if top_bit_is_set => None,
            _ => Some(u64::from_le_bytes(*bytes)),
        }
    }

    /// A float, or a whole number that is not negative.
    pub fn as_number(&self) -> Option<f64> {
        match self {
            Self::Scalar(Kind::F32, bytes) => {
                let bits = u64::from_le_bytes(*bytes) as u32;
                Some(f32::from_bits(bits).into())
            }
            Self::Scalar(Kind::F64, bytes) => Some(f64::from_le_bytes(*bytes)),
            _ => self.as_count().map(|count| count as f64),
        }
    }

    /// Text that is valid UTF-8.
    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(bytes) => std::str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    pub fn as_array(&self) -> Option<&[Value]> {
        match self {
            Self::Array(_, items) => Some(items),
            _ => None,
        }
    }
}

impl From<u16> for Value {
    fn from(number: u16) -> Self {
        Self::scalar(Kind::U16, number)
    }
}

impl From<u32> for Value {
    fn from(number: u32) -> Self {
        Self::scalar(Kind::U32, number)
    }
}

impl From<i32> for Value {
    fn from(number: i32) -> Self {
        Self::scalar(Kind::I32, number.cast_unsigned())
    }
}

impl From<f32> for Value {
    fn from(number: f32) -> Self {
        Self::scalar(Kind::F32, number.to_bits())
    }
}

impl From<bool> for Value {
    fn from(is_true: bool) -> Self {
        Self::scalar(Kind::Bool, is_true)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}
