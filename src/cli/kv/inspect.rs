//! `refract kv inspect`.

use crate::cli::Exit;
use crate::cli::output::Output;
use crate::kv_state::file::Saved;
use crate::kv_state::shape::CacheShape;
use crate::model::ModelFile;
use crate::report::kv as report;
use crate::run::{locate_model, trial_load};
use crate::spec::Variant;
use crate::spec::flag::path;
use anyhow::Result;
use clap::Args;
use std::path::{Path, PathBuf};

pub const EXAMPLE: &str = "Example:\n  refract kv inspect -m model.gguf";

#[derive(Args)]
pub struct Inspect {
    /// A saved state, or a GGUF
    #[arg(value_parser = path, required_unless_present = "model")]
    state: Option<PathBuf>,
    /// The model; a GGUF's header is enough
    #[arg(short, long, value_name = "MODEL")]
    model: Option<String>,
    #[command(flatten)]
    output: Output,
}

impl Inspect {
    pub fn run(self) -> Result<Exit> {
        if let Some(state) = &self.state
            && !is_gguf(state)
        {
            let saved = Saved::open(state)?;
            return self.show(&saved.header.shape, Some(&saved));
        }
        let model = self.model_file()?;
        trial_load::check(&model, &Variant::default())?;
        self.show(&CacheShape::of(&model)?, None)
    }

    /// Of a local file, only the header need be there.
    fn model_file(&self) -> Result<ModelFile> {
        let positional = self.state.as_deref();
        let Some(path) = positional.or(self.model.as_deref().map(Path::new)) else {
            return locate_model(None);
        };
        if path.is_file() {
            ModelFile::open_headers(path)
        } else {
            locate_model(Some(&path.to_string_lossy()))
        }
    }

    fn show(&self, shape: &CacheShape, saved: Option<&Saved>) -> Result<Exit> {
        let json = report::inspection_json(shape, saved);
        let document = report::inspection(shape, saved);
        self.output.show("inspect", &json, &document)
    }
}

fn is_gguf(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("gguf"))
}
