//! A model whose weights are absent until they are read into place, at the addresses where
//! llama.cpp expects them.

pub use super::readers::ReadTag;

use super::intercept::{self, Mappings};
use super::readers::{Read, Readers, open_direct};
use super::system;
use crate::llama::model::RawModel;
use crate::llama::{Load, Model};
use crate::model::ModelFile;
use crate::spec::Variant;
use anyhow::{Result, ensure};
use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};

/// A larger read is cut into parts of this size, which the readers share.
const READ_BYTES: usize = 4 << 20;

/// The bytes in one page of memory.
pub static PAGE: LazyLock<usize> = LazyLock::new(crate::sys::page_size);

/// Bytes of one tensor. Only [`Memory`] makes one, so it always lies in memory that the model maps.
#[derive(Clone, Debug)]
pub struct Span {
    shard: usize,
    addresses: Range<usize>,
}

impl Span {
    /// One of `parts` equal parts.
    pub fn part(&self, index: usize, parts: usize) -> Self {
        assert!(index < parts);
        let length = self.addresses.len() / parts;
        let start = self.addresses.start + index * length;
        Self {
            shard: self.shard,
            addresses: start..start + length,
        }
    }

    pub fn bytes(&self) -> u64 {
        self.addresses.len() as u64
    }

    /// The memory that releasing it frees.
    pub fn own_bytes(&self) -> u64 {
        self.own_pages().len() as u64
    }

    /// The addresses of every page that holds any of it.
    fn touched_pages(&self) -> Range<usize> {
        let start = self.addresses.start / *PAGE * *PAGE;
        let end = self.addresses.end.next_multiple_of(*PAGE);
        start..end
    }

    /// The addresses of whole pages that it shares with no neighbour. The rest are never released.
    fn own_pages(&self) -> Range<usize> {
        let start = self.addresses.start.next_multiple_of(*PAGE);
        // So many fit wherever the span starts, so spans of one length can swap their pages.
        let pages = (self.addresses.len() / *PAGE).saturating_sub(1);
        start..start + pages * *PAGE
    }
}

/// One file of a model.
struct MappedShard {
    file: Arc<File>,
    /// The address of its first byte.
    base: usize,
}

/// The memory behind a model's weights, which is filled and emptied span by span.
pub struct Memory {
    shards: Vec<MappedShard>,
    /// Each tensor that llama.cpp uses, by name.
    spans: HashMap<String, Span>,
    readers: Readers,
    /// Whether released pages are moved to an heir. That splits the system's mappings, of which a
    /// process may have only so many.
    pub moves_pages: bool,
    pub bytes_read: u64,
    /// Keeps every span mapped for as long as it can be read into or released.
    _model: Rc<RawModel>,
}

impl Memory {
    /// Loads a model with empty memory in place of its weights.
    /// Outside Linux the model is mapped as usual, and has no spans.
    pub fn load(file: &ModelFile, variant: &Variant) -> Result<(Rc<Model>, Self)> {
        let (model, mappings) = load_without_weights(file, variant)?;
        let mut memory = Self {
            shards: Vec::new(),
            spans: HashMap::new(),
            readers: Readers::start(),
            moves_pages: false,
            bytes_read: 0,
            _model: model.raw.clone(),
        };
        memory.add_shards(file, &mappings)?;
        Ok((model, memory))
    }

    /// Opens the model's files, and notes where each tensor lies.
    fn add_shards(&mut self, file: &ModelFile, mappings: &Mappings) -> Result<()> {
        for (index, (shard, region)) in file.shards.iter().zip(&mappings.regions).enumerate() {
            self.shards.push(MappedShard {
                file: Arc::new(open_direct(&shard.path)?),
                base: region.start,
            });
            for tensor in &shard.tensors {
                let start = region.start + tensor.offset as usize;
                let addresses = start..start + tensor.bytes as usize;
                ensure!(
                    addresses.end <= region.end,
                    "{} changed while it was loading",
                    shard.path.display()
                );
                if mappings.overlaps_hole(&addresses) {
                    continue;
                }
                let span = Span {
                    shard: index,
                    addresses,
                };
                self.spans.insert(tensor.name.clone(), span);
            }
        }
        Ok(())
    }

    /// Where a tensor lies. `None` for one that llama.cpp does not use.
    pub fn span(&self, tensor: &str) -> Option<Span> {
        self.spans.get(tensor).cloned()
    }

    /// Starts reading a span. Nothing may use or release it until `tag` has been waited for.
    pub fn read(&mut self, span: &Span, tag: ReadTag) {
        let shard = &self.shards[span.shard];
        let pages = span.touched_pages();
        self.bytes_read += pages.len() as u64;
        for start in pages.clone().step_by(READ_BYTES) {
            let end = pages.end.min(start + READ_BYTES);
            let offset = (start - shard.base) as u64;
            let needed = end.min(span.addresses.end) - start;
            // SAFETY: the pages are the model's, which `self` holds until all reads are done. Where
            // they hold a neighbour that is in use, its bytes are written again unchanged.
            let read = unsafe { Read::new(shard.file.clone(), offset, start..end, needed) };
            self.readers.submit(read, tag);
        }
    }

    pub fn is_reading(&self) -> bool {
        self.readers.is_busy()
    }

    /// Waits for the reads with this tag.
    pub fn wait_for(&mut self, tag: ReadTag) -> Result<()> {
        self.readers.wait_for(tag)
    }

    /// Waits for every read.
    pub fn wait_for_all(&mut self) -> Result<()> {
        self.readers.wait_for_all()
    }

    /// Gives a span's pages back to the system, or to `heir`, which is about to be read. That
    /// spares faulting in and zeroing fresh ones.
    pub fn release(&mut self, span: &Span, heir: Option<&Span>) {
        let pages = span.own_pages();
        if let Some(target) = heir.map(Span::own_pages)
            && self.moves_pages
            && target.len() == pages.len()
            && !pages.is_empty()
        {
            // SAFETY: both ranges are whole pages of the model's that nothing uses.
            if unsafe { system::move_pages(&pages, target.start) } {
                return;
            }
            self.moves_pages = false;
        }
        // SAFETY: whole pages of the model's that nothing uses. They stay mapped.
        unsafe { system::discard(&pages) };
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // The readers write into the model's memory, so they finish first.
        let _ = self.readers.wait_for_all();
    }
}

fn load_without_weights(file: &ModelFile, variant: &Variant) -> Result<(Rc<Model>, Mappings)> {
    let mut on_cpu = variant.clone();
    on_cpu.placement.repack = false;
    // Any budget keeps the model off the GPU.
    on_cpu.placement.ram = Some(0);
    let load = || Model::load(file.path(), &on_cpu, Load::Weights);
    let (model, mappings) = intercept::during(file.shards.len(), load)?;
    let model = model?;
    let is_all_mapped = mappings.regions.len() == file.shards.len() && has_no_copies(&model);
    ensure!(
        is_all_mapped || !super::IS_AVAILABLE,
        "llama.cpp copied this model's weights instead of mapping them, so they cannot be paged; \
         drop the RAM budget"
    );
    Ok((model, mappings))
}

/// Whether llama.cpp says that all of the weights lie in mapped files.
fn has_no_copies(model: &Model) -> bool {
    crate::pattern!(r"(\S+) model buffer size")
        .captures_iter(&model.log.text)
        .all(|buffer| &buffer[1] == "CPU_Mapped")
}
