//! A saved KV state: a container of a JSON header, the logits after the last token, and llama.cpp's
//! own bytes.

mod header;
mod v1;

pub use header::Header;

use super::layout::{self, Section};
use crate::disk::container::{Format, Reader, Writer};
use crate::generate::Engine;
use anyhow::{Context, Result, ensure};
use std::ops::Range;
use std::path::Path;

/// What marks a container as a KV state.
pub const FORMAT: Format = Format {
    magic: b"RFRTKVST",
    version: 1,
    name: "KV state",
};

const HEADER_FRAME: usize = 0;
const LOGITS_FRAME: usize = 1;
const STATE_FRAME: usize = 2;

/// Writes the state of an engine that holds exactly the header's tokens. Returns the file's size.
pub fn save(path: &Path, header: &Header, engine: &mut Engine) -> Result<u64> {
    let state = engine.context.state()?;
    crate::disk::check_free_space(path, state.len() as u64, "the KV state")?;
    let mut writer = Writer::create(path, &FORMAT)?;
    writer.push_json(header)?;
    writer.push_bytes(bytemuck::cast_slice(engine.logits()))?;
    writer.push_bytes(&state)?;
    writer.finish()?;
    Ok(std::fs::metadata(path)?.len())
}

/// A state whose checksum has been verified.
pub struct Saved {
    pub header: Header,
    logits: Vec<f32>,
    /// The whole file.
    view: memmap2::Mmap,
    /// Where llama.cpp's bytes lie in it.
    state_span: Range<usize>,
}

impl Saved {
    pub fn open(path: &Path) -> Result<Self> {
        let (reader, view) = Reader::open_mapped(path, &FORMAT)?;
        Self::from_frames(&reader, view)
            .with_context(|| format!("{} is damaged; save it again", path.display()))
    }

    fn from_frames(reader: &Reader, view: memmap2::Mmap) -> Result<Self> {
        let state_span = reader.span(STATE_FRAME)?;
        Ok(Self {
            header: reader.get_json(HEADER_FRAME)?,
            logits: bytemuck::pod_collect_to_vec(&reader.bytes(LOGITS_FRAME)?),
            view,
            state_span: state_span.start as usize..state_span.end as usize,
        })
    }

    /// The size of the file.
    pub fn bytes(&self) -> u64 {
        self.view.len() as u64
    }

    fn state(&self) -> &[u8] {
        &self.view[self.state_span.clone()]
    }

    /// The cache's K and V, checked against the header's tokens.
    pub fn sections(&self) -> Result<Vec<Section<'_>>> {
        let outline = self.header.outline()?;
        let sections = layout::parse(self.state(), outline).context("the state is damaged")?;
        for section in &sections {
            ensure!(
                holds_last_positions(section, self.header.tokens.len()),
                "the state is damaged: its cells do not match its tokens"
            );
        }
        Ok(sections)
    }

    /// Loads the state into an engine, whose own header is `ours`.
    pub fn restore(&self, ours: &Header, engine: &mut Engine) -> Result<Restoration> {
        self.header.check_fits(ours)?;
        engine.check_prompt(&self.header.tokens)?;
        if self.header.llama_cpp != ours.llama_cpp {
            return Ok(Restoration::NeedsRebuilding);
        }
        if !self.header.has_rope_factors_of(ours) {
            return Ok(Restoration::OtherRopeFactors);
        }
        ensure!(
            self.logits.len() == engine.vocab().size(),
            "the state is damaged: its logits do not fit the vocabulary"
        );
        // llama.cpp does not check the cells, so they are checked here where their layout is known.
        let has_known_layout = ours.outline().is_ok() && ours.cell_extra_bytes == 0;
        if has_known_layout {
            self.sections()?;
        }
        engine.context.restore(self.state())?;
        engine.assume(self.header.tokens.clone(), self.logits.clone());
        Ok(Restoration::Loaded)
    }
}

/// What came of restoring a saved state.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Restoration {
    /// The engine holds the state.
    Loaded,
    /// Another llama.cpp wrote the state, so the engine is left empty. Its tokens can rebuild it.
    NeedsRebuilding,
    /// The engine's context takes other LongRoPE factors, so it is left empty in the same way.
    OtherRopeFactors,
}

/// Whether the cells are those of the last of `tokens` positions, each once. A window drops others.
fn holds_last_positions(section: &Section, tokens: usize) -> bool {
    let mut positions = section.positions.clone();
    positions.sort_unstable();
    let expected = tokens.saturating_sub(positions.len())..tokens;
    let held = positions.into_iter().map(|position| position as usize);
    held.eq(expected)
}
