//! A reference as one file: our own, or llama-perplexity's base file.
//!
//! Our file is a container whose first frame is a JSON header. Each entry's sketches and result follow.

use super::job::Work;
use super::store::{Stamp, Store};
use super::workload::{Slot, Workload};
use crate::axis::Material;
use crate::backend::programs::base_file::{self, BaseFile};
use crate::disk::container::{Format, Reader, Writer};
use crate::disk::pinned::PinnedFile;
use crate::input::Pieces;
use crate::model::ModelFile;
use crate::model::tokenizer_settings::TokenizerSettings;
use crate::record::{PROTOCOL, Provenance, Record, Reference, TextIdentity, is_known_protocol};
use crate::spec::settings::{AxisName, Settings};
use crate::wording::file_name;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::io::Read;
use std::path::Path;

const FORMAT: Format = Format {
    magic: b"RFRTREF\0",
    version: 1,
    name: "reference file",
};

#[derive(Serialize, Deserialize)]
struct Header {
    /// Of the run that made it, without its candidates.
    record: Record,
    vocabulary_sha256: String,
    /// `None` in files of protocol 1.
    #[serde(default)]
    tokenizer: Option<TokenizerSettings>,
    material: Material,
    /// Each with its number of frames.
    entries: Vec<(Work, usize)>,
}

pub struct ReferenceFile {
    name: String,
    pub sha256: String,
    pinned: PinnedFile,
    contents: Contents,
}

enum Contents {
    Ours(Box<Header>, Reader),
    Base(BaseFile),
}

pub(super) fn save(
    path: &Path,
    record: Record,
    model: &ModelFile,
    material: &Material,
    store: &Store,
    stored: &[(String, Work)],
) -> Result<()> {
    // The last frame of a store entry is its stamp, which stays behind.
    let entries = stored
        .iter()
        .map(|(key, work)| Ok((work.clone(), store.open(key)?.0.frames() - 1)))
        .collect::<Result<_>>()?;
    let record = Record {
        candidates: Vec::new(),
        warnings: Vec::new(),
        ..record
    };
    let mut writer = Writer::create(path, &FORMAT)?;
    writer.push_json(&Header {
        record,
        vocabulary_sha256: model.vocabulary_hash(),
        tokenizer: Some(TokenizerSettings::of(model)),
        material: material.clone(),
        entries,
    })?;
    for (key, _) in stored {
        let (entry, _) = store.open(key)?;
        (0..entry.frames() - 1).try_for_each(|frame| writer.push_bytes(&entry.bytes(frame)?))?;
    }
    writer.finish()
}

impl ReferenceFile {
    pub fn open(path: &Path) -> Result<Self> {
        ensure!(
            path.is_file(),
            "there is no reference file at {}; check the path",
            path.display()
        );
        let pinned = PinnedFile::of(path)?;
        let mut magic = [0; 8];
        let is_base = std::fs::File::open(path)
            .and_then(|mut file| file.read_exact(&mut magic))
            .is_ok()
            && magic == *base_file::MAGIC;
        let contents = if is_base {
            Contents::Base(BaseFile::open(path)?)
        } else {
            let reader = Reader::open(path, &FORMAT)?;
            let header: Header = reader
                .get_json(0)
                .with_context(|| format!("{} is damaged; make it again", path.display()))?;
            ensure!(
                is_known_protocol(header.record.protocol),
                "{} follows protocol {}, and this refract knows up to {PROTOCOL}; upgrade refract",
                path.display(),
                header.record.protocol
            );
            Contents::Ours(Box::new(header), reader)
        };
        pinned.check_untouched()?;
        Ok(Self {
            name: file_name(path),
            sha256: pinned.sha256.clone(),
            pinned,
            contents,
        })
    }

    pub(super) fn saved(&self) -> Option<&Record> {
        if let Contents::Ours(header, _) = &self.contents {
            Some(&header.record)
        } else {
            None
        }
    }

    pub(super) fn tokenizer(&self) -> Option<&TokenizerSettings> {
        if let Contents::Ours(header, _) = &self.contents {
            header.tokenizer.as_ref()
        } else {
            None
        }
    }

    /// The settings that the file fixes, with the rest from `ours`.
    pub fn settings(&self, ours: &Settings) -> Settings {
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
            Contents::Ours(header, _) => Settings {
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
        let other_model = || {
            format!(
                "{} was made with another vocabulary than {}; use a model of the same family",
                self.name,
                model.name()
            )
        };
        let mut material = match &self.contents {
            Contents::Ours(header, _) => {
                ensure!(
                    header.vocabulary_sha256 == model.vocabulary_hash(),
                    other_model()
                );
                header.material.clone()
            }
            Contents::Base(base) => {
                ensure!(base.vocabulary == model.vocabulary().len(), other_model());
                warnings.push(
                    "llama-perplexity's base file holds 16-bit log-probabilities, clipped 16 below the likeliest token's: KLD under about 0.00002 is its \
                     rounding, the reference's perplexity reads slightly low, and there is no floor".into(),
                );
                let chunks = (0..base.chunks())
                    .map(|chunk| base.chunk(chunk, pieces.added_bos))
                    .collect();
                Material {
                    chunks,
                    corpus_tokens: Some(base.chunks() * base.ctx),
                    ..Material::default()
                }
            }
        };
        let wanted = if settings.runs(AxisName::Kld) {
            settings.chunks.unwrap_or(usize::MAX)
        } else {
            0
        };
        if wanted != usize::MAX && wanted > material.chunks.len() {
            warnings.push(format!(
                "{} holds only {} chunks; all of them are scored",
                self.name,
                material.chunks.len()
            ));
        }
        material.chunks.truncate(wanted);
        if !settings.runs(AxisName::Perturbation) {
            material.twins.clear();
            material
                .questions
                .retain(|_| settings.runs(AxisName::Trajectory));
        }
        material.needles.retain(|_| settings.runs(AxisName::Needle));
        warnings.extend(material.warnings_of_repeats());
        Ok(material)
    }

    /// Copies the entries that these works need into the store, where workers find them as any reference's.
    pub(super) fn import(
        &self,
        store: &Store,
        works: impl Iterator<Item = (String, Work)>,
        workload: &Workload,
    ) -> Result<()> {
        for (key, work) in works.filter(|(key, work)| work.slot().is_some() && !store.has(key)) {
            crate::interrupt::check()?;
            store.put(&key, |frames| {
                match (&self.contents, work.slot()) {
                    (Contents::Ours(header, reader), _) => {
                        let index = header
                            .entries
                            .iter()
                            .position(|entry| entry.0 == work)
                            .with_context(|| {
                                format!("{} lacks a part of the run; make it again", self.name)
                            })?;
                        let first = header.entries[..index]
                            .iter()
                            .map(|entry| entry.1)
                            .fold(1, usize::saturating_add);
                        (first..)
                            .take(header.entries[index].1)
                            .try_for_each(|frame| frames.push_bytes(&reader.bytes(frame)?))?;
                    }
                    (Contents::Base(base), Some(Slot::Chunk(chunk))) => {
                        for sketch in base
                            .sketches(chunk, workload.settings.seed)
                            .with_context(|| format!("{} cannot be used", self.name))?
                        {
                            frames.push(&sketch)?;
                        }
                        frames.push_json(&crate::backend::RecordedCorpus::default())?;
                    }
                    _ => anyhow::bail!("a base file holds only the corpus; use --axes kld"),
                }
                self.pinned.check_untouched()?;
                Ok(Stamp::default())
            })?;
        }
        Ok(())
    }

    pub(super) fn reference(&self) -> Reference {
        self.saved().map_or(
            Reference {
                label: String::new(),
                name: self.name.clone(),
                effective: None,
                speed: None,
            },
            |saved| saved.reference.clone(),
        )
    }

    /// Puts the file's own model and texts into a run's provenance.
    pub(super) fn stamp(&self, provenance: &mut Provenance) {
        match self.saved().map(|saved| saved.provenance.clone()) {
            Some(saved) => {
                provenance.model = saved.model;
                provenance.corpus = provenance.corpus.take().and(saved.corpus);
                provenance.prompts = provenance.prompts.take().and(saved.prompts);
            }
            None => {
                provenance.corpus = provenance.corpus.take().map(|corpus| TextIdentity {
                    name: self.name.clone(),
                    sha256: self.sha256.clone(),
                    earlier_sha256: None,
                    ..corpus
                })
            }
        }
    }
}
