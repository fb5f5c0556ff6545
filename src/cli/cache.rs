//! `refract cache`.

use super::Exit;
use super::output::Output;
use crate::document::{BYTES, Block, Cell, Document};
use crate::run::cache::{self, Item};
use crate::wording::{count, size};
use anyhow::Result;
use clap::{Args, Subcommand};
use serde::Serialize;
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Args)]
pub struct Cache {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Action {
    /// Show what is stored and how big it is (the default)
    Show,
    /// Remove what is old, or the least recently used until a size is met
    #[group(required = true)]
    Prune {
        /// Not used for this long, such as 30d
        #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
        older_than: Option<Duration>,
        /// Keep at most this much
        #[arg(long, value_name = "SIZE", value_parser = crate::spec::quantity::size)]
        max_size: Option<u64>,
    },
    /// Remove everything that refract wrote there
    Clear,
}

/// What the cache holds after the action, as `--json` prints it.
#[derive(Serialize)]
struct Contents {
    folder: String,
    bytes: u64,
    kinds: Vec<KindTotal>,
    /// `None` after `show`.
    removed_bytes: Option<u64>,
}

#[derive(Serialize)]
struct KindTotal {
    kind: &'static str,
    items: usize,
    bytes: u64,
}

impl Cache {
    /// Carries out the action, then shows what the cache holds.
    pub fn run(self) -> Result<Exit> {
        let removed = match self.action.unwrap_or(Action::Show) {
            Action::Show => None,
            Action::Prune {
                older_than,
                max_size,
            } => Some(cache::prune(older_than, max_size)?),
            Action::Clear => Some(cache::prune(Some(Duration::ZERO), None)?),
        };
        let items = cache::items()?;
        let contents = Contents {
            folder: crate::disk::cache_folder()?.to_string_lossy().into(),
            bytes: cache::total_bytes(&items),
            kinds: totals_by_kind(&items),
            removed_bytes: removed.as_deref().map(cache::total_bytes),
        };
        let output = Output::stdout_only(self.json);
        output.show("cache", &contents, &document(&contents, removed.as_deref()))
    }
}

/// One total for each kind that is present, in alphabetical order.
fn totals_by_kind(items: &[Item]) -> Vec<KindTotal> {
    let mut totals = BTreeMap::new();
    for item in items {
        let total = totals.entry(item.kind).or_insert(KindTotal {
            kind: item.kind,
            items: 0,
            bytes: 0,
        });
        total.items += 1;
        total.bytes += item.bytes;
    }
    totals.into_values().collect()
}

fn document(contents: &Contents, removed: Option<&[Item]>) -> Document {
    let mut blocks = Vec::new();
    if let Some(removed) = removed {
        let items = count(removed.len(), "item");
        let freed = size(cache::total_bytes(removed));
        blocks.push(Block::Text(format!("Removed {items}, {freed}.")));
    }
    let held = size(contents.bytes);
    blocks.push(Block::Lead(format!(
        "{} holds {held}. `refract cache prune` frees some, and `refract cache clear` all.",
        contents.folder
    )));
    if !contents.kinds.is_empty() {
        let rows = contents.kinds.iter().map(KindTotal::row);
        blocks.push(Block::table(&["Kind", "Items", "Size"], rows));
    }
    Document {
        title: String::new(),
        blocks,
    }
}

impl KindTotal {
    fn row(&self) -> Vec<Cell> {
        vec![
            self.kind.into(),
            Cell::count(self.items),
            Cell::number(self.bytes as f64, BYTES),
        ]
    }
}
