//! Corpora and prompts.

use super::driver::{fuzz_file, fuzz_text};
use crate::sandbox::*;
use refract::internals::input::corpus::{self, Body, Document};
use refract::internals::input::template::Template;
use refract::internals::input::{data, omissions, prompts};

fn renders(template: &Template, document: &Document) -> bool {
    match &document.body {
        Body::Conversation(conversation) => {
            omissions::find(template, conversation, Template::render).is_ok()
        }
        Body::Text(_) => true,
    }
}

#[test]
fn documents_and_prompts() {
    let sound = concat!(
        r#"{"text": "é 1", "id": 1}"#,
        "\n",
        r#"{"prompt": "a", "messages": [{"role": "user", "content": [{"text": "é"}]}, "#,
        r#"{"role": "assistant", "content": "<think>é</think>2", "reasoning": "é", "#,
        r#""tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]}]}"#,
    );
    let source = "{% for m in messages %}\
                  {{ m.role }}é{{ m.content }}{{ m.tool_calls | tojson }}\
                  {% endfor %}";
    let template = Template::new(source, Default::default()).unwrap();
    fuzz_text("documents", sound, |text| {
        let prompts = prompts::parse_json(text);
        let Ok(documents) = corpus::parse_documents(text, "f") else {
            return false;
        };
        let all_render = documents
            .iter()
            .all(|document| renders(&template, document));
        prompts.is_ok() && all_render
    });
}

#[test]
fn parquet() {
    let sound = fixture("layouts/tools-messages.parquet");
    fuzz_file("parquet", &sound, |path| {
        data::parquet::items(path, 1 << 20).is_ok()
    });
}
