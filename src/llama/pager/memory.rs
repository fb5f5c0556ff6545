//! A model whose weights are absent until they are read into place, at the addresses that llama.cpp expects.

use super::intercept;
use super::readers::{Read, Readers, open_direct};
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

/// Larger reads are shared between the readers.
const READ_BYTES: usize = 4 << 20;

// SAFETY: it takes no pointers.
pub static PAGE: LazyLock<usize> =
    LazyLock::new(|| unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize);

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

    fn touched(&self) -> Range<usize> {
        self.addresses.start / *PAGE * *PAGE..self.addresses.end.next_multiple_of(*PAGE)
    }

    /// Whole pages that it shares with no neighbour, as many for any span of its length. The rest are never given back.
    fn own(&self) -> Range<usize> {
        let start = self.addresses.start.next_multiple_of(*PAGE);
        start..start + (self.addresses.len() / *PAGE).saturating_sub(1) * *PAGE
    }

    pub fn own_bytes(&self) -> u64 {
        self.own().len() as u64
    }
}

pub struct Memory {
    files: Vec<(Arc<File>, usize)>,
    spans: HashMap<String, Span>,
    readers: Readers,
    /// Moving pages splits the system's mappings, of which a process may have only so many.
    pub moves_pages: bool,
    pub bytes_read: u64,
    /// Keeps every span mapped for as long as it can be read into or released.
    _model: Rc<RawModel>,
}

impl Drop for Memory {
    fn drop(&mut self) {
        // The readers write into the model's memory, so they finish first.
        let _ = self.readers.wait(None);
    }
}

impl Memory {
    /// Outside Linux the model is mapped as usual, and has no spans.
    pub fn load(file: &ModelFile, variant: &Variant) -> Result<(Rc<Model>, Self)> {
        let mut on_cpu = variant.clone();
        on_cpu.placement.repack = false;
        on_cpu.placement.ram = Some(0);
        let (model, mappings) = intercept::during(file.shards.len(), || {
            Model::load(file.path(), &on_cpu, Load::Weights)
        })?;
        let model = model?;
        let buffers = crate::pattern!(r"(\S+) model buffer size").captures_iter(&model.log.text);
        let all_mapped = mappings.regions.len() == file.shards.len()
            && buffers.into_iter().all(|buffer| &buffer[1] == "CPU_Mapped");
        ensure!(
            all_mapped || !cfg!(target_os = "linux"),
            "llama.cpp copied this model's weights instead of mapping them, so they cannot be paged; drop the RAM budget"
        );
        let mut memory = Self {
            files: Vec::new(),
            spans: HashMap::new(),
            readers: Readers::start(),
            moves_pages: false,
            bytes_read: 0,
            _model: model.raw.clone(),
        };
        for (index, (shard, region)) in file.shards.iter().zip(mappings.regions).enumerate() {
            memory
                .files
                .push((Arc::new(open_direct(&shard.path)?), region.start));
            for tensor in &shard.tensors {
                let start = region.start + tensor.offset as usize;
                let span = Span {
                    shard: index,
                    addresses: start..start + tensor.bytes as usize,
                };
                ensure!(
                    span.addresses.end <= region.end,
                    "{} changed while it was loading",
                    shard.path.display()
                );
                if !mappings
                    .holes
                    .iter()
                    .any(|hole| hole.start < span.addresses.end && start < hole.end)
                {
                    memory.spans.insert(tensor.name.clone(), span);
                }
            }
        }
        Ok((model, memory))
    }

    /// `None` for a tensor that llama.cpp does not use.
    pub fn span(&self, tensor: &str) -> Option<&Span> {
        self.spans.get(tensor)
    }

    /// Starts reading. Nothing may use or release the span until `tag` has been waited for.
    pub fn read(&mut self, span: &Span, tag: usize) {
        let ((file, base), pages) = (&self.files[span.shard], span.touched());
        self.bytes_read += pages.len() as u64;
        for start in pages.clone().step_by(READ_BYTES) {
            let end = pages.end.min(start + READ_BYTES);
            // SAFETY: the pages are the model's, which `self` holds until all reads are done. Where they hold a neighbour
            // that is in use, its bytes are written again unchanged.
            let read = unsafe {
                Read::new(
                    file.clone(),
                    (start - base) as u64,
                    start..end,
                    end.min(span.addresses.end) - start,
                )
            };
            self.readers.submit(read, tag);
        }
    }

    pub fn is_reading(&self) -> bool {
        self.readers.is_busy()
    }

    /// For the reads with this tag, or for all.
    pub fn wait(&mut self, tag: Option<usize>) -> Result<()> {
        self.readers.wait(tag)
    }

    /// Gives a span's pages back, or to `heir`, which is about to be read: that spares faulting in and zeroing fresh ones.
    pub fn release(&mut self, span: &Span, heir: Option<&Span>) {
        let pages = span.own();
        #[cfg(target_os = "linux")]
        if let Some(target) = heir
            .map(Span::own)
            .filter(|target| self.moves_pages && target.len() == pages.len() && !pages.is_empty())
        {
            let (from, to, flags) = (
                pages.start as *mut _,
                target.start as *mut libc::c_void,
                libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED | libc::MREMAP_DONTUNMAP,
            );
            // SAFETY: both ranges are whole pages of the model's that nothing uses, and both stay mapped:
            // a failed move may have unmapped the target, so it is mapped again.
            unsafe {
                if libc::mremap(from, pages.len(), pages.len(), flags, to) == to {
                    return;
                }
                assert!(
                    intercept::linux::map_empty(to, target.len()) == to,
                    "the system refuses to map the model's memory"
                );
            }
            self.moves_pages = false;
        }
        // Only Linux uses these.
        let _ = (heir, self.moves_pages);
        // SAFETY: whole pages of the model's that nothing uses. They stay mapped.
        unsafe { libc::madvise(pages.start as *mut _, pages.len(), libc::MADV_DONTNEED) };
    }
}
