//! `refract cache`.

use super::Exit;
use super::output::Output;
use crate::document::{BYTES, Block, Cell, Document};
use crate::run::cache;
use crate::wording::{count, size};
use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::json;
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

impl Cache {
    pub fn run(self) -> Result<Exit> {
        let removed = match self.action.unwrap_or(Action::Show) {
            Action::Show => None,
            Action::Prune {
                older_than,
                max_size,
            } => Some(cache::prune(older_than, max_size)?),
            Action::Clear => Some(cache::prune(Some(Duration::ZERO), None)?),
        };
        let (items, folder, mut kinds) = (
            cache::items()?,
            crate::disk::cache_folder()?,
            BTreeMap::<_, (usize, u64)>::new(),
        );
        for item in &items {
            let sums = kinds.entry(item.kind).or_default();
            *sums = (sums.0 + 1, sums.1 + item.bytes);
        }
        let bytes = |items: &[cache::Item]| items.iter().map(|item| item.bytes).sum::<u64>();
        let mut blocks = Vec::from_iter(removed.iter().map(|removed| {
            Block::Text(format!(
                "Removed {}, {}.",
                count(removed.len(), "item"),
                size(bytes(removed))
            ))
        }));
        blocks.push(Block::Lead(format!(
            "{} holds {}.",
            folder.display(),
            size(bytes(&items))
        )));
        let rows = kinds.iter().map(|(kind, (items, bytes))| {
            vec![
                kind.into(),
                Cell::count(*items),
                Cell::number(*bytes as f64, BYTES),
            ]
        });
        blocks.extend((!kinds.is_empty()).then(|| Block::table(&["Kind", "Items", "Size"], rows)));
        let kinds: Vec<_> = kinds
            .iter()
            .map(|(kind, (items, bytes))| json!({ "kind": kind, "items": items, "bytes": bytes }))
            .collect();
        let value = json!({ "folder": folder.to_string_lossy(), "bytes": bytes(&items), "kinds": kinds, "removed_bytes": removed.as_deref().map(bytes) });
        Output {
            json: self.json,
            ..Output::default()
        }
        .show(
            "cache",
            &value,
            &Document {
                title: String::new(),
                blocks,
            },
        )
    }
}
