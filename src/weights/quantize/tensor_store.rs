//! Tensors that have been rounded, kept in the cache until the last output is written.
//!
//! Rounding is the slow part of writing. With this, a corrected recipe or a further size rounds
//! only the tensors that change, and a run that was stopped goes on from the last tensor.

use crate::disk::{self, digest};
use crate::model::gguf::Tensor;
use crate::model::{ModelFile, TensorData};
use crate::weights::encoder::Encoder;
use anyhow::Result;
use std::cell::RefCell;
use std::path::PathBuf;

/// The cache's folder for rounded tensors.
pub const FOLDER: &str = "tensors";

pub struct TensorStore<'a> {
    encoder: &'a Encoder<'a>,
    folder: PathBuf,
    /// Quants of the same source with the same matrix, whose tensors need no rounding again.
    lenders: RefCell<Vec<TensorData>>,
}

impl<'a> TensorStore<'a> {
    /// `identity` is a hash of the source, the matrix, any moments and the build.
    pub fn open(encoder: &'a Encoder<'a>, identity: &str) -> Result<Self> {
        Ok(Self {
            encoder,
            folder: disk::cache_subfolder(FOLDER)?.join(identity),
            lenders: RefCell::default(),
        })
    }

    /// Takes tensors from this quant from now on, wherever their type is the one wanted.
    pub fn borrow_from(&self, quant: &ModelFile) -> Result<()> {
        self.lenders.borrow_mut().push(TensorData::open(quant)?);
        Ok(())
    }

    /// The bytes of a tensor in its planned type, as llama-quantize makes them.
    pub fn get_plain(&self, planned: &Tensor) -> Result<Vec<u8>> {
        for lender in self.lenders.borrow().iter() {
            let lent = lender.tensor(&planned.name);
            if let Some(lent) = lent.filter(|lent| lent.type_id == planned.type_id) {
                return lender.read_whole(lent);
            }
        }
        self.encoder.encode(planned)
    }

    /// The bytes of a tensor in its planned type, with any error feedback.
    pub fn get(&self, planned: &Tensor) -> Result<Vec<u8>> {
        if planned.type_id == self.encoder.original(&planned.name)?.type_id {
            return self.encoder.encode(planned);
        }
        if let Some(bytes) = self.stored(planned) {
            return Ok(bytes);
        }
        let plain = self.get_plain(planned)?;
        let bytes = self.encoder.with_feedback(planned, plain)?;
        disk::write_with(&self.path_of(planned), |out| {
            use std::io::Write;
            out.write_all(&bytes)?;
            Ok(out.write_all(&checksum(&bytes))?)
        })?;
        Ok(bytes)
    }

    /// A file holds the tensor's bytes and then their checksum. One that is damaged counts as absent.
    fn stored(&self, planned: &Tensor) -> Option<Vec<u8>> {
        let mut bytes = std::fs::read(self.path_of(planned)).ok()?;
        let stated_checksum = bytes.get(planned.bytes as usize..)?.to_vec();
        bytes.truncate(planned.bytes as usize);
        (stated_checksum == checksum(&bytes)).then_some(bytes)
    }

    /// A tensor's name comes from the model, and so is never part of a path.
    fn path_of(&self, planned: &Tensor) -> PathBuf {
        let key = digest::of_value(&(&planned.name, planned.type_id));
        self.folder.join(format!("{key}.tensor"))
    }

    /// Frees the disk. What cannot be removed now is left to `refract cache prune`.
    pub fn clear(&self) {
        let _ = std::fs::remove_dir_all(&self.folder);
    }
}

fn checksum(bytes: &[u8]) -> [u8; 8] {
    xxhash_rust::xxh3::xxh3_64(bytes).to_le_bytes()
}
