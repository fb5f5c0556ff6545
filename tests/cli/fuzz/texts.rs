//! Corpora, prompts, and the chat templates that render them.

use super::driver::{fuzz_file, fuzz_text, fuzz_texts};
use crate::sandbox::*;
use refract::internals::input::conversation::Conversation;
use refract::internals::input::corpus::{self, Body, Document};
use refract::internals::input::template::{AnswerForm, Template};
use refract::internals::input::{data, omissions, prompts, spans};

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

/// The first item of each layout in `tests/fixtures/layouts`, always in the same order.
fn item_of_each_layout() -> Vec<String> {
    let mut items = Vec::new();
    for entry in project("tests/fixtures/layouts").read_dir().unwrap() {
        let path = entry.unwrap().path();
        if data::has_extension(&path, &["jsonl"]) {
            let text = std::fs::read_to_string(path).unwrap();
            items.push(text.lines().next().unwrap().to_string());
        }
    }
    items.sort();
    items
}

#[test]
fn data_layouts() {
    let items = item_of_each_layout();
    fuzz_texts("layouts", &items, |item| {
        // Not every layout of a corpus is one of prompts.
        let _ = prompts::parse_json(item);
        corpus::parse_documents(item, "f").is_ok()
    });

    // The file has no extension, so its contents must show what it is.
    let rows = items.join(",\n");
    let sound = format!("// Exported\n{{\"train\": [\n{rows}\n]}}");
    fuzz_file("unnamed", sound.as_bytes(), |path| {
        let _ = prompts::read(path, &mut Vec::new());
        let paths = [path.to_path_buf()];
        let read = corpus::read(&paths, &mut |_| false, &mut Vec::new());
        read.is_ok_and(|corpus| corpus.documents.len() == items.len())
    });
}

#[test]
fn parquet() {
    let sound = fixture("layouts/tools-messages.parquet");
    fuzz_file("parquet", &sound, |path| {
        data::parquet::items(path, 1 << 20).is_ok()
    });
}

#[test]
fn parquet_with_a_dictionary_that_claims_billions() {
    // In Thrift: the dictionary's own header opens, and its first field is the count.
    const BEFORE_COUNT: [u8; 2] = [0x4c, 0x15];
    const LARGEST_COUNT: [u8; 5] = [0xfe, 0xff, 0xff, 0xff, 0x0f];
    let mut bytes = fixture("layouts/plain-alpaca.parquet");
    let opening = bytes.windows(2).position(|pair| pair == BEFORE_COUNT);
    let count = opening.unwrap() + BEFORE_COUNT.len();
    bytes.splice(count..=count, LARGEST_COUNT);

    let sandbox = Sandbox::new();
    sandbox.write("a.parquet", bytes);
    sandbox.refuses(
        "score -m m.gguf --candidate ctk=q8_0 --corpus a.parquet",
        "claims more values",
    );
}

/// Uses what refract adds to Jinja. Templates run here without their bounds, so it has no number
/// that a mutation could turn into a huge width or count.
const TEMPLATE_WITH_FILTERS: &str = "\
    {% for m in messages %}\
    {{ '<' ~ m.role|upper ~ '>' ~ m.content|trim|replace('é', 'e')|indent }}\
    {% generation %}{% for c in m.tool_calls or [] %}<call={{ c.function.name }}>\
    {% for key, value in c.function.arguments|items %}<p={{ key|e }}>{{ value|string }}</p>\
    {% endfor %}</call>{% endfor %}{% endgeneration %}{% endfor %}\
    {{ strftime_now('%d %b %Y') ~ [tools]|join(', ') ~ tools|tojson(sort_keys=true) }}";

/// Does all that a run does with a template. Fails if that cannot render the conversation.
fn use_template(source: &str, conversation: &Conversation) -> anyhow::Result<()> {
    let template = Template::new(source, Default::default())?;
    let form = AnswerForm::learn(&template)?;
    let _ = template.up_to_answer("é?");
    let _ = omissions::find(&template, conversation, Template::render);
    let text = template.render(conversation)?;
    let _ = form.calls.read(form.answer_in(&text));
    let _ = spans::of_assistant(&template, &form.thinking, conversation, &text, text.len());
    Ok(())
}

#[test]
fn chat_templates() {
    let data = fixture_text("layouts/tools-messages.jsonl");
    let documents = corpus::parse_documents(&data, "f").unwrap();
    let Body::Conversation(conversation) = &documents[0].body else {
        panic!("it is no conversation")
    };
    let accepts = |source: &str| use_template(source, conversation).is_ok();
    fuzz_text("tags", &fixture_text("templates/tags.jinja"), accepts);
    fuzz_text("filters", TEMPLATE_WITH_FILTERS, accepts);
}
