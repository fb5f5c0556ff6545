//! The entries of a header's table of tensors.

use crate::ggml::TensorType;
use anyhow::{Context, Result, bail};

/// A tensor's name, shape and type, and where in its file the data lies.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    pub name: String,
    /// The row length comes first.
    pub shape: Vec<u64>,
    /// ggml's number for the type. A fork's files may hold types that the linked ggml does not
    /// know.
    pub type_id: u32,
    /// Where the data starts, in bytes from the start of its file.
    pub offset: u64,
    pub bytes: u64,
}

impl Tensor {
    /// A tensor that is yet to be written, and so has no offset.
    pub fn planned(name: impl Into<String>, shape: Vec<u64>, kind: TensorType) -> Result<Self> {
        let name = name.into();
        let row_bytes = shape.first().and_then(|&row| kind.bytes(row));
        let bytes = kind.bytes(shape.iter().product());
        let (Some(_), Some(bytes)) = (row_bytes, bytes) else {
            bail!(
                "the rows of {name} are not whole {kind} blocks of {}",
                kind.block()
            );
        };
        Ok(Self {
            name,
            shape,
            type_id: kind.id(),
            offset: 0,
            bytes,
        })
    }

    /// Its type, if the linked ggml knows it.
    pub fn kind(&self) -> Option<TensorType> {
        TensorType::from_id(self.type_id)
    }

    /// Its type, for work that cannot do without it.
    pub fn known_kind(&self) -> Result<TensorType> {
        self.kind().with_context(|| {
            format!(
                "tensor {} has a type that this build does not know; start from a stock GGUF",
                self.name
            )
        })
    }

    /// The same tensor in another type, yet to be written.
    pub fn in_type(&self, kind: TensorType) -> Result<Self> {
        Self::planned(&self.name, self.shape.clone(), kind)
    }

    /// How many numbers one row holds.
    pub fn row_length(&self) -> u64 {
        self.shape.first().copied().unwrap_or(1)
    }

    /// Whether its rows are whole blocks of `kind`.
    pub fn rows_fit(&self, kind: TensorType) -> bool {
        kind.bytes(self.row_length()).is_some()
    }

    /// How many rows one of its matrices has.
    pub fn rows_per_matrix(&self) -> u64 {
        self.shape.get(1).copied().unwrap_or(1)
    }

    /// How many matrices it holds one after another, such as one for each expert.
    pub fn matrices(&self) -> u64 {
        self.shape.iter().skip(2).product()
    }

    /// How many numbers it holds.
    pub fn values(&self) -> u64 {
        self.shape.iter().product()
    }

    /// The layer that it belongs to, if any.
    pub fn layer(&self) -> Option<usize> {
        layer_of(&self.name)
    }

    /// Whether it holds one projection of all of a layer's routed experts, one after another.
    pub fn is_routed_experts(&self) -> bool {
        self.name.ends_with("_exps.weight")
            && self.name.contains(".ffn_")
            && self.shape.len() == 3
            && self.layer().is_some()
    }
}

/// Whether a tensor of this name is the last projection of a feed-forward block or of its experts.
pub fn is_down_projection(name: &str) -> bool {
    name.contains("ffn_down")
}

/// The layer of a tensor whose name starts with `blk.N.`.
pub fn layer_of(name: &str) -> Option<usize> {
    let number = name.strip_prefix("blk.")?.split('.').next()?;
    number.parse().ok()
}
