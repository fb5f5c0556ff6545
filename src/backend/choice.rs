//! Which backend a command gets, from what the user named and what the run needs.

use super::programs::Build;
use super::{BackendKind, Need};
use crate::spec::Variant;
use anyhow::{Result, bail, ensure};
use std::path::PathBuf;
use std::time::Duration;
use strum::VariantArray;

/// The Python REFRACT has these, so its scripts may name them.
const ABSENT_BACKENDS: [&str; 3] = ["mlx", "vllm", "sglang"];

/// A value of `--backend`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum BackendChoice {
    /// llama.cpp's programs if any are named, else the linked llama.cpp.
    #[default]
    Auto,
    Named(BackendKind),
    Absent(&'static str),
}

impl BackendChoice {
    pub fn all() -> Vec<Self> {
        let mut all = vec![Self::Auto];
        let kinds = BackendKind::VARIANTS.iter().copied();
        all.extend(
            kinds
                .filter(|&kind| kind != BackendKind::Endpoint)
                .map(Self::Named),
        );
        all.extend(ABSENT_BACKENDS.map(Self::Absent));
        all
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Named(kind) => kind.name(),
            Self::Absent(name) => name,
        }
    }
}

/// What the user said about the backend.
#[derive(Clone, Debug, Default)]
pub struct BackendOptions {
    pub choice: BackendChoice,
    pub bin_dir: Option<PathBuf>,
    /// For one run of a program.
    pub timeout: Option<Duration>,
}

/// The backend of the sides whose specs name none.
pub struct ChosenBackend {
    pub kind: BackendKind,
    /// The folder with llama.cpp's programs, for variants that name none.
    pub bin_dir: Option<PathBuf>,
    /// Why the build in `LLAMA_CPP_BIN_DIR` will not run, if it will not.
    pub build_passed_over: Option<String>,
}

impl BackendOptions {
    /// For a run of these `variants`.
    pub fn choose(&self, variants: &[&Variant], needs: &[Need]) -> Result<ChosenBackend> {
        let names_programs = |variant: &&Variant| variant.source.names_programs();
        let inherited = inherited_bin_dir();
        // Beside a spec that names a build, the others take any build that there is.
        let has_build_for_all =
            variants.iter().all(names_programs) || inherited.is_some() || Build::is_on_path();
        let spec_names_programs = variants.iter().any(names_programs);
        let beyond_programs = first_unmet(needs, BackendKind::Llamacpp);
        let kind = match self.choice {
            BackendChoice::Named(kind) => kind,
            BackendChoice::Absent(name) => {
                bail!(
                    "this refract has no {name} backend; start its server, and give \
                     --candidate url=http://HOST:PORT/v1"
                )
            }
            BackendChoice::Auto
                if self.bin_dir.is_some() || (spec_names_programs && has_build_for_all) =>
            {
                BackendKind::Llamacpp
            }
            BackendChoice::Auto if inherited.is_some() && beyond_programs.is_none() => {
                BackendKind::Llamacpp
            }
            BackendChoice::Auto => BackendKind::Native,
        };
        let named = spec_names_programs.then_some(BackendKind::Llamacpp);
        for used in named.into_iter().chain([kind]) {
            // Only the reference scores what a server wrote.
            let is_its_own = |need: &Need| *need != Need::Rescoring || used == kind;
            let own_needs = Vec::from_iter(needs.iter().copied().filter(is_its_own));
            if let Some(need) = first_unmet(&own_needs, used) {
                bail!(
                    "{} needs the native backend, since {} cannot do it; \
                     drop it, or use --backend native",
                    need.in_words(),
                    used.driver().in_words()
                );
            }
        }
        if kind == BackendKind::Llamacpp {
            return Ok(ChosenBackend {
                kind,
                bin_dir: self.bin_dir.clone().or(inherited),
                build_passed_over: None,
            });
        }
        let has_server = variants.iter().any(|variant| variant.is_served());
        ensure!(
            self.bin_dir.is_none() && (self.timeout.is_none() || spec_names_programs || has_server),
            "--bin-dir and --timeout are for llama.cpp's programs; \
             drop them, or use --backend llamacpp"
        );
        let build_passed_over = match (self.choice, inherited, beyond_programs) {
            (BackendChoice::Auto, Some(folder), Some(need)) => Some(format!(
                "the build in LLAMA_CPP_BIN_DIR ({}) is not tested, since {} needs the linked \
                 llama.cpp; unset the variable or pass --backend native if that is what you mean",
                folder.display(),
                need.in_words()
            )),
            _ => None,
        };
        Ok(ChosenBackend {
            kind,
            bin_dir: None,
            build_passed_over,
        })
    }
}

fn first_unmet(needs: &[Need], kind: BackendKind) -> Option<Need> {
    let capabilities = kind.driver().capabilities();
    needs
        .iter()
        .copied()
        .find(|need| !need.is_met_by(capabilities))
}

fn inherited_bin_dir() -> Option<PathBuf> {
    let folder = std::env::var_os("LLAMA_CPP_BIN_DIR")?;
    (!folder.is_empty()).then(|| folder.into())
}
