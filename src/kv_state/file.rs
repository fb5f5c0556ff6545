//! A saved KV state: a container of a JSON header, the logits after the last token, and llama.cpp's own bytes.

use super::layout::{self, Section};
use super::shape::CacheShape;
use crate::disk::container::{Format, Reader, Writer};
use crate::generate::Engine;
use crate::llama::readback::Readback;
use crate::model::ModelFile;
use crate::spec::Variant;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

pub const FORMAT: Format = Format {
    magic: b"RFRTKVST",
    version: 1,
    name: "KV state",
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    pub model: String,
    pub model_sha256: String,
    /// The keys that shape the cache, and those that made the weights from the model that was named.
    pub variant: Variant,
    /// The sizes of K's and V's rotations in each section; 0 for none.
    pub rotations: Vec<[u32; 2]>,
    pub rope: BTreeMap<String, f64>,
    pub llama_cpp: String,
    pub shape: CacheShape,
    pub cell_extra_bytes: u64,
    pub tokens: Vec<u32>,
}

/// The part of a variant that shapes its cache.
pub fn cache_keys(variant: &Variant) -> Variant {
    Variant {
        cache: variant.cache.clone(),
        ..Variant::default()
    }
}

impl Header {
    /// For a model and its context, before any token.
    pub fn of(file: &ModelFile, variant: &Variant, engine: &Engine) -> Result<Self> {
        let rope = file
            .metadata
            .0
            .iter()
            .filter(|(key, _)| key.contains(".rope."))
            .filter_map(|(key, value)| {
                Some((
                    key.clone(),
                    value.as_number().filter(|number| number.is_finite())?,
                ))
            });
        let sections = Readback::of(&engine.context.log.text).sections;

        Ok(Self {
            model: crate::wording::without_home(&file.path().to_string_lossy()),
            model_sha256: file.hash()?,
            variant: Variant {
                recipe: variant.recipe.clone(),
                ..cache_keys(variant)
            },
            rotations: sections
                .iter()
                .map(|section| {
                    [section.k_rotation, section.v_rotation].map(|size| size.unwrap_or(0))
                })
                .collect(),
            rope: rope.collect(),
            llama_cpp: crate::llama::version(),
            shape: CacheShape::of(file)?,
            cell_extra_bytes: if file.setting("rope.dimension_sections").is_some() {
                12
            } else {
                0
            },
            tokens: Vec::new(),
        })
    }

    /// Refuses by name what llama.cpp would load and then turn into garbage.
    pub fn check_fits(&self, ours: &Self) -> Result<()> {
        let name = |header: &Self| {
            format!(
                "{} (SHA-256 {:.12})",
                crate::wording::file_name(Path::new(&header.model)),
                header.model_sha256
            )
        };
        ensure!(
            self.model_sha256 == ours.model_sha256,
            "the state was saved from another model: {}, not {}; give that model, or save it again",
            name(self),
            name(ours)
        );
        ensure!(
            self.rope == ours.rope,
            "the state was saved with other RoPE settings; save it again"
        );
        let cache = |header: &Self| {
            let mut keys = cache_keys(&header.variant);
            keys.cache.rotation_disabled = None;
            keys
        };
        ensure!(
            cache(self) == cache(ours),
            "the state was saved with {}, not {}; drop --kv, or save it again",
            cache_keys(&self.variant),
            cache_keys(&ours.variant)
        );
        ensure!(
            self.rotations == ours.rotations || self.llama_cpp != ours.llama_cpp,
            "the state was saved with another rotation of K and V; drop --kv and LLAMA_ATTN_ROT_DISABLE, or save it again"
        );
        Ok(())
    }
}

/// `engine` must hold exactly the header's tokens. Returns the size of the file.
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
    view: memmap2::Mmap,
    state: Range<usize>,
}

impl Saved {
    pub fn open(path: &Path) -> Result<Self> {
        let (reader, view) = Reader::open_mapped(path, &FORMAT)?;
        let read = || {
            let state = reader.span(2)?;
            anyhow::Ok(Self {
                header: reader.get_json(0)?,
                logits: bytemuck::pod_collect_to_vec(&reader.bytes(1)?),
                view,
                state: state.start as usize..state.end as usize,
            })
        };
        read().with_context(|| format!("{} is damaged; save it again", path.display()))
    }

    pub fn bytes(&self) -> u64 {
        self.view.len() as u64
    }

    pub fn sections(&self) -> Result<Vec<Section<'_>>> {
        let sections = layout::parse(
            &self.view[self.state.clone()],
            self.header.cell_extra_bytes.min(12),
        )
        .context("the state is damaged")?;
        for section in &sections {
            let mut positions = section.positions.clone();
            positions.sort_unstable();
            let expected =
                self.header.tokens.len().saturating_sub(positions.len())..self.header.tokens.len();
            ensure!(
                positions
                    .into_iter()
                    .map(|position| position as usize)
                    .eq(expected),
                "the state is damaged: its cells do not match its tokens"
            );
        }
        Ok(sections)
    }

    /// Returns false, and leaves the engine empty, if another llama.cpp wrote the state: its tokens then rebuild it.
    pub fn restore(&self, ours: &Header, engine: &mut Engine) -> Result<bool> {
        self.header.check_fits(ours)?;
        engine.check_prompt(&self.header.tokens)?;
        if self.header.llama_cpp != ours.llama_cpp {
            return Ok(false);
        }
        ensure!(
            self.logits.len() == engine.vocab().size(),
            "the state is damaged: its logits do not fit the vocabulary"
        );
        if ours.shape.plain_sections().is_ok() && ours.cell_extra_bytes == 0 {
            self.sections()?;
        }
        engine.context.restore(&self.view[self.state.clone()])?;
        engine.assume(self.header.tokens.clone(), self.logits.clone());
        Ok(true)
    }
}
