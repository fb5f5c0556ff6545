//! Seeded mutations of sound inputs. A parser may refuse any of them, but must neither panic nor
//! hang. Where several parsers share an input, each runs even if another has refused it.

mod driver;
mod mutation;

use crate::sandbox::*;
use driver::{fuzz, fuzz_file, fuzz_text};
use refract::internals::backend::endpoint::reply;
use refract::internals::backend::programs::base_file::{self, BaseFile};
use refract::internals::backend::programs::{Program, output};
use refract::internals::disk::container::Reader;
use refract::internals::generate::profile::Profile;
use refract::internals::input;
use refract::internals::input::corpus::{self, Body, Document};
use refract::internals::input::template::Template;
use refract::internals::input::{data, omissions, prompts};
use refract::internals::kv_state::{file, layout, shape::CacheShape, tensors};
use refract::internals::llama::readback::Readback;
use refract::internals::model::ModelFile;
use refract::internals::record::{self, Record};
use refract::internals::serve::request::{Kind, Request};
use refract::internals::spec::{self, Variant};
use refract::internals::weights::{imatrix, overrides, ternary};
use refract::internals::{compat, report};
use serde_json::json;

#[test]
fn gguf() {
    let variant: Variant = "experts=ternary,experts-type=q2_0,quant=q4_0"
        .parse()
        .unwrap();
    let options = ternary::Options::of_recipe(&variant.recipe).unwrap();
    let header = &fixture("formats/model.gguf")[..8000];
    fuzz_file("gguf", header, |path| {
        let Ok(model) = ModelFile::open_headers(path) else {
            return false;
        };
        let shape = CacheShape::of(&model);
        let needs = ternary::needs(&model, &options, 1);
        shape.is_ok() && needs.is_ok()
    });
}

#[test]
fn recipe_file() {
    let sound = b"^blk\\.0\\.attn_v\\.weight$=q8_0\r\nffn_(up|gate)=Q4_K # most\n";
    fuzz("recipe", sound, |bytes| {
        overrides::parse(&String::from_utf8_lossy(bytes)).is_ok()
    });
}

#[test]
fn importance_matrix() {
    let sound = importance_matrix_of("w", 2, &[4.0, 6.0]);
    let matrix = imatrix::parse(&sound).unwrap();
    assert_eq!(matrix.entries["w"].means, [2.0, 3.0]);
    fuzz("imatrix", &sound, |bytes| imatrix::parse(bytes).is_some());
}

#[test]
fn specs_and_flags() {
    let sound = [
        r#"ctk=q8_0,ram=7.5GiB,ub=64,experts=ternary:25%,ts="1,1",env.A=b"#,
        "-t 2 -ngl 99 -ot 'a=CPU'",
        "8K",
    ];
    fuzz_text("spec", &sound.join("|"), |text| {
        let parts: Vec<&str> = text.split('|').collect();
        let [variant, flags, tokens] = parts[..] else {
            return false;
        };
        let variant = variant.parse::<Variant>();
        if let Ok(variant) = &variant {
            let read_back: Variant = variant.to_string().parse().unwrap();
            assert_eq!(&read_back, variant);
        }
        let flags = flags.parse::<compat::ExtraFlags>();
        let tokens = spec::quantity::tokens(tokens);
        variant.is_ok() && flags.is_ok() && tokens.is_ok()
    });
}

#[test]
fn config() {
    let sound = include_str!("../../../configs/sweep.toml");
    fuzz_text("config", sound, |text| spec::config::parse(text).is_ok());
}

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
fn tasks() {
    let sound = concat!(
        "question,choices,answer\n\"é, 1?\",\"['a', \"\"b\"\"]\",B\n|",
        r#"{"prompt": "a", "schema": {"type": "object"}, "json": "{'é': (1, None)}"}"#,
        "\n",
        r#"{"prompt": "b", "tools": [{"name": "f"}], "call": {"name": "f", "arguments": {"k": 1}}}"#,
    );
    fuzz_text("tasks", sound, |text| {
        let (table, lines) = text.split_once('|').unwrap_or((text, text));
        let read = |rows| input::tasks::items_of(rows, "f", &mut Vec::new());
        let of_table = data::table::items(table).and_then(read);
        let of_lines = data::json::items(lines).and_then(read);
        of_table.is_ok() && of_lines.is_ok()
    });
}

#[test]
fn tool_calls() {
    let source = "{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}\
                  <|c|>{{ c.function.name }}({% for k, v in c.function.arguments.items() %}\
                  {{ k }}={{ v | tojson }}{{ ',' if not loop.last }}{% endfor %}){% endfor %}{% endfor %}";
    let template = Template::new(source, Default::default()).unwrap();
    let learned = input::template::AnswerForm::learn(&template).unwrap().calls;
    let sound = r#"<|c|>f(é='é',b=[1, {"c": None}]) <|j|>[{"name": "f", "arguments": {}}]"#;
    fuzz_text("calls", sound, |text| {
        let _ = input::template::CallShape::AnyJson.read(text);
        matches!(learned.read(text), input::template::Called::Calls(_))
    });
}

#[test]
fn parquet() {
    let sound = fixture("layouts/tools-messages.parquet");
    fuzz_file("parquet", &sound, |path| {
        data::parquet::items(path, 1 << 20).is_ok()
    });
}

fn sample_record() -> Record {
    record::parse(&fixture_text("formats/run-v1.json")).unwrap()
}

fn page_of_record(text: &str) -> anyhow::Result<String> {
    let record = record::parse(text)?;
    report::page(&record)
}

#[test]
fn records() {
    let mut record = sample_record();
    record.candidates = record.candidates[2..4].to_vec();
    let sound = serde_json::to_string(&record).unwrap();
    fuzz_text("record", &sound, |text| page_of_record(text).is_ok());
}

#[test]
fn foreign_reports() {
    let mut ours = sample_record();
    ours.candidates.swap(0, 3);
    let sound = compat::report(&ours, None, None).to_string();
    fuzz_text("foreign", &sound, |text| {
        compat::Foreign::parse(text).is_some()
    });
}

#[test]
fn program_output() {
    let sound = fixture_text("programs/9222/base.stderr") + "[1]13.2771,[2]15.6034,\n";
    fuzz_text("output", &sound, |text| {
        // These read other output, so whether they accept this says nothing.
        let _ = Readback::of(text);
        let _ = Program::from_help(Vec::new(), text);
        let _ = output::completion(text);
        let _ = output::speeds(text);

        output::running_estimates(text, 2).is_ok() && output::final_estimate(text).is_ok()
    });
}

#[test]
fn server_reply() {
    let token = json!({ "token": "bytes:\\xe4", "id": 5, "logprob": -0.5, "bytes": [228] });
    let message = json!({ "content": "a", "tool_calls": [{ "function": { "name": "f", "arguments": "{}" } }] });
    let columns =
        json!({ "tokens": ["token_id:7"], "token_logprobs": [-1], "top_logprobs": [{ "a": -2 }] });
    let sound = json!({ "choices": [{ "message": message, "logprobs": columns }], "message": message, "logprobs": [token] });
    fuzz_text("reply", &sound.to_string(), |text| {
        let json = serde_json::from_str(text).unwrap_or_default();
        let of_ollama = reply::of_ollama(&json);
        reply::of_openai(&json).is_ok() && of_ollama.is_ok()
    });
}

/// The smallest base file: one chunk, of which one token is scored.
fn smallest_base_file() -> Vec<u8> {
    let ctx_vocabulary_chunks: [u32; 3] = [4, 2, 1];
    let tokens: [u32; 4] = [0, 1, 0, 1];
    let scale_and_minimum = [0.0, 0.5f32.ln()];
    let levels = [0u16; 2];
    let parts: [&[u8]; 5] = [
        base_file::MAGIC,
        bytemuck::cast_slice(&ctx_vocabulary_chunks),
        bytemuck::cast_slice(&tokens),
        bytemuck::cast_slice(&scale_and_minimum),
        bytemuck::cast_slice(&levels),
    ];
    parts.concat()
}

#[test]
fn base_files() {
    fuzz_file("base", &smallest_base_file(), |path| {
        BaseFile::open(path).is_ok_and(|base| base.sketches(0, 1).is_ok())
    });
}

/// Whether a JSON header, a zero byte and llama.cpp's own bytes are read as a state.
fn accepts_state(bytes: &[u8]) -> bool {
    let separator = bytes.iter().position(|&byte| byte == 0).unwrap_or(0);
    let state = bytes.get(separator + 1..).unwrap_or_default();
    let Ok(header) = serde_json::from_slice::<file::Header>(&bytes[..separator]) else {
        return false;
    };
    let outline = header.outline();
    let Ok(sections) = outline.and_then(|outline| layout::parse(state, outline)) else {
        return false;
    };
    let Ok(layers) = tensors::layers(&header, &sections) else {
        return false;
    };
    tensors::differences(&layers, &layers).is_ok()
}

#[test]
fn kv_states() {
    // The frames are taken out of their container, whose checksum would refuse every mutation.
    let sample = project("tests/fixtures/formats/state-v1.kv");
    let frames = Reader::open(&sample, &file::FORMAT).unwrap();
    let header = frames.bytes(0).unwrap();
    let state = frames.bytes(2).unwrap();
    let sound = [header, vec![0], state].concat();
    fuzz("state", &sound, accepts_state);
}

#[test]
fn profiles() {
    fuzz_file("profile", &fixture("formats/profile-v1.json"), |path| {
        let Ok(profile) = Profile::load(path) else {
            return false;
        };
        !profile.classifier.route("boil the stars").topic.is_empty()
    });
}

#[test]
fn requests() {
    let sound = concat!(
        r#"{"prompt": [[1, 2], "a"], "messages": [{"role": "user", "content": "a"}], "#,
        r#""n": 2, "stop": ["x"], "top_p": 0.5, "top_k": 4, "seed": 1, "max_tokens": 3}"#,
    );
    fuzz("request", sound.as_bytes(), |bytes| {
        let chat = Request::parse(Kind::Chat, bytes);
        let completion = Request::parse(Kind::Completion, bytes);
        chat.is_ok() && completion.is_ok()
    });
}
