//! From one item of a data file to a document.

use super::{Body, Document};
use crate::input::data::layouts::{self, KNOWN_LAYOUTS};
use crate::input::data::{Fields, Item, Leftovers, release_1};
use crate::wording::shortened;
use anyhow::{Result, bail};
use serde_json::Value;

/// How much of an item's list of keys an error shows.
const MOST_KEY_CHARACTERS: usize = 120;

/// The item as a document of the first source. The keys that it does not use go to `leftovers`.
pub fn document_of(item: Item, file: &str, leftovers: &mut Leftovers) -> Result<Document> {
    let earlier_body = release_1::hashed_form(&item.value);
    let mut fields = layouts::fields_of(item.value)?;
    let body = take_body(&mut fields)?;
    let category = fields.take_label("category");
    // A document has no use for an id, but that is not worth a warning.
    fields.take_label("id");
    leftovers.add(fields);
    Ok(Document {
        file: file.into(),
        place: item.place.to_string(),
        source: 0,
        category,
        earlier_body: earlier_body.filter(|earlier| !hashes_alike(earlier, &body)),
        body,
    })
}

fn take_body(fields: &mut Fields) -> Result<Body> {
    // The search for a conversation may take some of the keys out.
    let keys = Vec::from_iter(fields.keys()).join(", ");
    if let Some(conversation) = layouts::take_conversation(fields)? {
        return Ok(Body::Conversation(conversation));
    }
    if let Some(text) = fields.take_text(&["text"])? {
        return Ok(Body::Text(text));
    }
    bail!(
        "it has none of {KNOWN_LAYOUTS}; its keys are: {}",
        shortened(&keys, MOST_KEY_CHARACTERS)
    )
}

/// The two are compared as JSON text, since the order of their keys matters to a hash.
fn hashes_alike(earlier: &Value, body: &Body) -> bool {
    serde_json::to_vec(earlier).ok() == serde_json::to_vec(body).ok()
}
