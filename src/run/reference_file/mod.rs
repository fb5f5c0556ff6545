//! A reference as one file: our own, or llama-perplexity's base file.
//!
//! Our file is a container whose first frame is a JSON header. Each entry's sketches and result
//! follow. [`v1`] has the types that are stored.

pub mod v1;

use super::store::{Stamp, Store};
use crate::axis::kld::{self, CutCorpus};
use crate::axis::{AxisName, Material, PROTOCOL, Settings, Step, is_known_protocol};
use crate::backend::Need;
use crate::backend::programs::base_file::{self, BaseFile};
use crate::disk::container::{Format, Reader, Writer};
use crate::disk::pinned::PinnedFile;
use crate::input::{Chunk, Part, Pieces};
use crate::interrupt;
use crate::llama::cache_kind::has_compressed_cache;
use crate::model::ModelFile;
use crate::model::tokenizer_settings::TokenizerSettings;
use crate::record::{Provenance, Record, Reference};
use crate::spec::RecordedSpec;
use crate::wording::file_name;
use anyhow::{Context, Result, ensure};
use std::fs::File;
use std::io::Read;
use std::path::Path;

const FORMAT: Format = Format {
    magic: b"RFRTREF\0",
    version: 1,
    name: "reference file",
};

/// One of the reference's steps, with the key of its result in the store.
pub struct KeyedStep {
    pub key: String,
    pub step: Step,
}

/// Before anything is measured: refuses steps that a file could not hold.
pub(super) fn check_can_hold(steps: &[KeyedStep]) -> Result<()> {
    steps
        .iter()
        .try_for_each(|keyed| v1::check_step(&keyed.step))
}

/// A measured reference.
pub(super) struct ToSave<'a> {
    pub record: Record,
    pub model: &'a ModelFile,
    pub material: &'a Material,
    pub steps: &'a [KeyedStep],
    pub store: &'a Store,
}

impl ToSave<'_> {
    pub fn write(self, path: &Path) -> Result<()> {
        let mut entries = Vec::new();
        for KeyedStep { key, step } in self.steps {
            entries.push(v1::Entry::new(step, self.store.open(key)?.sketches)?);
        }
        let header = v1::Header {
            record: Record {
                candidates: Vec::new(),
                warnings: Vec::new(),
                ..self.record
            },
            vocabulary_sha256: self.model.vocabulary_hash(),
            tokenizer: Some(TokenizerSettings::of(self.model)),
            material: self.material.clone().into(),
            entries,
        };
        let mut writer = Writer::create(path, &FORMAT)?;
        writer.push_json(&header)?;
        for (KeyedStep { key, .. }, entry) in self.steps.iter().zip(&header.entries) {
            let stored = self.store.open(key)?;
            for frame in 0..stored.sketches {
                writer.push_bytes(&stored.frames.bytes(frame)?)?;
            }
            writer.push_bytes(&entry.result_for_file(&self.store.result_json(key)?)?)?;
        }
        writer.finish()
    }
}

/// An open file that stands in for the reference.
pub struct ReferenceFile {
    name: String,
    pinned: PinnedFile,
    contents: Contents,
}

enum Contents {
    Ours {
        header: Box<v1::Header>,
        frames: Reader,
    },
    Base(BaseFile),
}

impl ReferenceFile {
    pub fn open(path: &Path) -> Result<Self> {
        ensure!(
            path.is_file(),
            "there is no reference file at {}; check the path",
            path.display()
        );
        let pinned = PinnedFile::of(path)?;
        let contents = if is_base_file(path) {
            Contents::Base(BaseFile::open(path)?)
        } else {
            open_ours(path)?
        };
        pinned.check_untouched()?;
        Ok(Self {
            name: file_name(path),
            pinned,
            contents,
        })
    }

    pub(super) fn sha256(&self) -> &str {
        &self.pinned.sha256
    }

    fn header(&self) -> Option<&v1::Header> {
        match &self.contents {
            Contents::Ours { header, .. } => Some(header),
            Contents::Base(_) => None,
        }
    }

    /// Of the run that made it. A base file has none.
    pub(super) fn record(&self) -> Option<&Record> {
        Some(&self.header()?.record)
    }

    /// What its chunks need of a backend.
    pub(super) fn needs(&self) -> Vec<Need> {
        let Some(header) = self.header() else {
            return Vec::new();
        };
        let settings = &header.record.settings;
        let material: Material = header.material.clone().into();
        let mut runs = material
            .corpus
            .chunks
            .iter()
            .flat_map(|chunk| &chunk.scored);
        let needs = [
            runs.any(|run| run.part != Part::Text)
                .then_some(Need::Conversations),
            (settings.depth < settings.ctx / 2).then_some(Need::ShallowDepth),
            settings.parse_special.then_some(Need::ParseSpecial),
        ];
        needs.into_iter().flatten().collect()
    }

    pub(super) fn tokenizer(&self) -> Option<TokenizerSettings> {
        self.header()?.tokenizer.clone()
    }

    /// The settings that the file fixes, with the rest from `ours`.
    pub(super) fn settings(&self, ours: &Settings) -> Settings {
        match &self.contents {
            Contents::Base(base) => Settings {
                axes: vec![AxisName::Kld],
                ctx: base.ctx,
                depth: base.ctx / 2,
                chunks: Some(base.chunks()),
                exact: false,
                floor: false,
                ..ours.clone()
            },
            Contents::Ours { header, .. } => Settings {
                backend: ours.backend,
                floor: ours.floor,
                threads: ours.threads,
                at_ctx: ours.at_ctx,
                per_token: ours.per_token,
                speed: ours.speed,
                free_answers: ours.free_answers,
                ..header.record.settings.clone()
            },
        }
    }

    /// What of the file the run uses, once it is known to fit the model.
    pub(super) fn material(
        &self,
        model: &ModelFile,
        settings: &Settings,
        pieces: &Pieces,
        warnings: &mut Vec<String>,
    ) -> Result<Material> {
        self.check_vocabulary(model)?;
        let mut saved: Material = match &self.contents {
            Contents::Ours { header, .. } => header.material.clone().into(),
            Contents::Base(base) => {
                warnings.push(
                    "llama-perplexity's base file holds 16-bit log-probabilities, clipped 16 \
                     below the likeliest token's: KLD under about 0.000001 is its rounding, the \
                     reference's perplexity reads slightly low, and there is no floor"
                        .into(),
                );
                material_of_base_file(base, pieces)
            }
        };
        ensure!(
            saved.corpus.chunks.iter().all(Chunk::is_sound),
            "{} is damaged: it scores tokens that it lacks; make it again",
            self.name
        );
        let is_of_protocol_1 = self.record().is_some_and(|record| record.protocol == 1);
        saved.prompts.answered_under_protocol_1 = is_of_protocol_1;
        let mut material = Material::default();
        for name in settings.running_axes() {
            warnings.extend(
                name.axis()
                    .adopt(&saved, &mut material, settings, &self.name),
            );
        }
        let has_answers = !material.prompts.questions.is_empty();
        ensure!(
            !(is_of_protocol_1 && has_answers && has_compressed_cache(model)),
            "the answers in {} were written from a cache that its release of refract damaged on \
             this architecture; use --axes kld, or save it again",
            self.name
        );
        Ok(material)
    }

    fn check_vocabulary(&self, model: &ModelFile) -> Result<()> {
        let is_same = match &self.contents {
            Contents::Ours { header, .. } => header.vocabulary_sha256 == model.vocabulary_hash(),
            Contents::Base(base) => base.vocabulary == model.vocabulary().len(),
        };
        ensure!(
            is_same,
            "{} was made with another vocabulary than {}; use a model of the same family",
            self.name,
            model.name()
        );
        Ok(())
    }

    /// Copies these steps' results into the store, where workers find them as any reference's.
    pub(super) fn import(&self, steps: &[KeyedStep], store: &Store, seed: u64) -> Result<()> {
        for KeyedStep { key, step } in steps {
            if store.has(key) {
                continue;
            }
            interrupt::check()?;
            store.put(key, |target| {
                match &self.contents {
                    Contents::Ours { header, frames } => {
                        self.copy_entry(header, frames, step, target)?
                    }
                    Contents::Base(base) => self.sketch_chunk(base, step, seed, target)?,
                }
                self.pinned.check_untouched()?;
                Ok(Stamp::default())
            })?;
        }
        Ok(())
    }

    fn copy_entry(
        &self,
        header: &v1::Header,
        frames: &Reader,
        step: &Step,
        target: &mut Writer,
    ) -> Result<()> {
        let found = header
            .find(step)?
            .with_context(|| format!("{} lacks a part of the run; make it again", self.name))?;
        for frame in found.sketch_frames.clone() {
            target.push_bytes(&frames.bytes(frame)?)?;
        }
        let result = frames.bytes(found.sketch_frames.end)?;
        let damaged = || format!("{} is damaged; make it again", self.name);
        let converted = found
            .entry
            .result_for_store(&result)
            .with_context(damaged)?;
        target.push_bytes(&converted)
    }

    fn sketch_chunk(
        &self,
        base: &BaseFile,
        step: &Step,
        seed: u64,
        target: &mut Writer,
    ) -> Result<()> {
        ensure!(
            step.portion.kind == kld::CHUNK,
            "a base file holds only the corpus; use --axes kld"
        );
        let sketches = base
            .sketches(step.portion.number, seed)
            .with_context(|| format!("{} cannot be used", self.name))?;
        for sketch in sketches {
            target.push(&sketch)?;
        }
        target.push_json(&())
    }

    pub(super) fn reference(&self) -> Reference {
        match self.record() {
            Some(record) => record.reference.clone(),
            None => Reference {
                label: RecordedSpec::default(),
                name: self.name.clone(),
                effective: None,
                speed: None,
            },
        }
    }

    /// Puts the file's own model and texts into a run's provenance.
    pub(super) fn put_into(&self, provenance: &mut Provenance) {
        provenance.reference_file_sha256 = Some(self.sha256().into());
        if let Some(record) = self.record() {
            let saved = record.provenance.clone();
            provenance.model = saved.model;
            if provenance.corpus.is_some() {
                provenance.corpus = saved.corpus;
            }
            if provenance.prompts.is_some() {
                provenance.prompts = saved.prompts;
            }
        } else if let Some(corpus) = &mut provenance.corpus {
            corpus.name = self.name.clone();
            corpus.sha256 = self.sha256().into();
            corpus.earlier_sha256 = None;
        }
    }
}

fn is_base_file(path: &Path) -> bool {
    let mut magic = [0; base_file::MAGIC.len()];
    let read = File::open(path).and_then(|mut file| file.read_exact(&mut magic));
    read.is_ok() && magic == *base_file::MAGIC
}

fn open_ours(path: &Path) -> Result<Contents> {
    let frames = Reader::open(path, &FORMAT)?;
    let header: v1::Header = frames
        .get_json(0)
        .with_context(|| format!("{} is damaged; make it again", path.display()))?;
    ensure!(
        is_known_protocol(header.record.protocol),
        "{} follows protocol {}, and this refract knows up to {PROTOCOL}; upgrade refract",
        path.display(),
        header.record.protocol
    );
    Ok(Contents::Ours {
        header: Box::new(header),
        frames,
    })
}

fn material_of_base_file(base: &BaseFile, pieces: &Pieces) -> Material {
    let chunks = (0..base.chunks()).map(|index| base.chunk(index, pieces.added_bos));
    let corpus = CutCorpus {
        chunks: chunks.collect(),
        tokens: Some(base.chunks() * base.ctx),
        ..CutCorpus::default()
    };
    Material {
        corpus,
        ..Material::default()
    }
}
