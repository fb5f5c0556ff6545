//! `refract kv`.

use super::chat::{Generation, stream};
use super::machine::Runtime;
use super::output::{Output, json, print};
use super::{Exit, MOST_TOKENS, path, whole};
use crate::failure::OrBroke;
use crate::generate::Engine;
use crate::input::{Chunk, corpus};
use crate::kv_state::file::{self, Header, Saved};
use crate::kv_state::shape::CacheShape;
use crate::kv_state::{attribution, layout, tensors, ttft};
use crate::llama::{Model, Shape, Vocab};
use crate::model::ModelFile;
use crate::report::document::{Block, Document};
use crate::report::kv as report;
use crate::spec::Variant;
use crate::wording::size;
use crate::{disk, notice};
use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use serde_json::json;
use std::path::{Path, PathBuf};
use std::rc::Rc;

#[derive(Args)]
pub struct Prompt {
    /// The prompt, given as it is: no chat template is applied
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// A file that holds the prompt
    #[arg(short, long, value_name = "FILE", value_parser = path, conflicts_with = "prompt")]
    file: Option<PathBuf>,
}

impl Prompt {
    fn text(&self) -> Result<Option<String>> {
        Ok(self
            .file
            .as_deref()
            .map(|file| disk::text::read(file, 256 << 20))
            .transpose()?
            .or(self.prompt.clone()))
    }

    fn tokens_or_corpus(&self, vocab: Vocab) -> Result<Vec<u32>> {
        vocab.prompt(&self.text()?.unwrap_or_else(corpus::embedded_text))
    }
}

#[derive(Subcommand)]
#[expect(clippy::large_enum_variant, reason = "only one is ever made")]
pub enum Kv {
    /// Prefill a prompt and save the cache
    #[command(
        after_help = "Example:\n  refract kv save -m model.gguf --kv ctk=q8_0,ctv=q8_0 -f manual.txt -o manual.kv"
    )]
    Save {
        /// The file to write
        #[arg(short = 'o', long = "output", value_name = "STATE", value_parser = path)]
        state: PathBuf,
        /// Print the result as JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        prompt: Prompt,
        #[command(flatten)]
        runtime: Runtime,
    },
    /// Continue from a saved cache. A prompt that starts as the saved one does is the whole prompt; any other is appended
    #[command(after_help = "Example:\n  refract kv restore manual.kv -m model.gguf -p ' In short,' -n 64")]
    Restore {
        #[arg(value_parser = path)]
        state: PathBuf,
        /// The prompt is the whole prompt, however little of it was saved
        #[arg(long)]
        whole_prompt: bool,
        /// Print the result as JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        prompt: Prompt,
        #[command(flatten)]
        runtime: Runtime,
        #[command(flatten)]
        generation: Generation,
    },
    /// Show the cache's shape and its bytes for each token, for a model or a state
    #[command(after_help = "Example:\n  refract kv inspect -m model.gguf")]
    Inspect {
        /// A saved state, or a GGUF
        #[arg(value_parser = path, required_unless_present = "model")]
        state: Option<PathBuf>,
        /// The model; a GGUF's header is enough
        #[arg(short, long, value_name = "MODEL")]
        model: Option<String>,
        #[command(flatten)]
        output: Output,
    },
    /// Write a state's K and V as safetensors, dequantized and un-rotated
    #[command(after_help = "Example:\n  refract kv export manual.kv -o manual.safetensors")]
    Export {
        #[arg(value_parser = path)]
        state: PathBuf,
        /// The file to write
        #[arg(short = 'o', long = "output", value_name = "FILE", value_parser = path)]
        file: PathBuf,
        /// Refuse the state unless it is this model's
        #[arg(short, long, value_name = "MODEL")]
        model: Option<String>,
        /// Keep K's values in GGUF's order, in place of that of transformers
        #[arg(long)]
        gguf_order: bool,
    },
    /// Compare a candidate's cache with the reference's, by layer and head
    #[command(
        after_help = "Example:\n  refract kv diff -m model.gguf --kv ctk=q4_0,ctv=q4_0 --attribute --out diff"
    )]
    Diff {
        /// The same as --kv
        #[arg(long, value_name = "SPEC", conflicts_with = "kv")]
        candidate: Option<Variant>,
        /// [default: ctk=f16,ctv=f16]
        #[arg(long, value_name = "SPEC")]
        reference: Option<Variant>,
        /// Also rank the layers by the KLD that rounding each alone would cause (simulated)
        #[arg(long)]
        attribute: bool,
        /// Tokens of the prompt to use, and in a chunk for --attribute [default: all of a given prompt, else 512]
        #[arg(short, long, value_name = "N", value_parser = whole::<8, MOST_TOKENS>)]
        ctx: Option<usize>,
        /// Most chunks for --attribute
        #[arg(long, value_name = "N", value_parser = whole::<1, 4096>, default_value = "2")]
        chunks: usize,
        #[command(flatten)]
        prompt: Prompt,
        #[command(flatten)]
        runtime: Runtime,
        #[command(flatten)]
        output: Output,
    },
    /// Time the first new token, cold against restored from disk
    #[command(after_help = "Example:\n  refract kv ttft -m model.gguf --lengths 512,2048 --types f16,q8_0")]
    Ttft {
        /// Prompt lengths in tokens
        #[arg(long, value_name = "N,N", value_delimiter = ',', value_parser = whole::<2, MOST_TOKENS>, default_value = "512,2048")]
        lengths: Vec<usize>,
        /// KV types to try, each for K and V alike [default: those of --kv]
        #[arg(long, value_name = "A,B", value_delimiter = ',')]
        types: Vec<String>,
        /// Cold runs to take the median of
        #[arg(long, value_name = "N", value_parser = whole::<1, 100>, default_value = "3")]
        runs: usize,
        #[command(flatten)]
        prompt: Prompt,
        #[command(flatten)]
        runtime: Runtime,
        #[command(flatten)]
        output: Output,
    },
}

/// An empty engine with room for `tokens`, and the header that its state would have.
fn engine(
    model: &Rc<Model>,
    file: &ModelFile,
    variant: &Variant,
    tokens: usize,
    runtime: &Runtime,
) -> Result<(Engine, Header)> {
    if let Some(trained) = file.trained_context().filter(|trained| tokens > *trained) {
        notice::warn(format!("{tokens} tokens are more than the {trained} that the model was trained on"));
    }
    let engine = Engine::on(model, variant, Shape::single(tokens, 1, runtime.machine.threads()))?;
    let header = Header::of(file, variant, &engine)?;
    Ok((engine, header))
}

fn prefilled(
    model: &Rc<Model>,
    file: &ModelFile,
    variant: &Variant,
    tokens: &[u32],
    runtime: &Runtime,
) -> Result<(Engine, Header)> {
    let (mut engine, header) = engine(model, file, variant, tokens.len(), runtime)?;
    engine.check_prompt(tokens)?;
    let bar = notice::work_bar("prefilling", tokens.len().div_ceil(variant.micro_batch()) as u64);
    engine
        .prefill(tokens, None, &mut |_| {
            bar.inc(1);
            true
        })
        .or_broke()?;
    Ok((engine, Header { tokens: tokens.to_vec(), ..header }))
}

impl Kv {
    pub fn run(self) -> Result<Exit> {
        match self {
            Self::Save { state, json, prompt, runtime } => save(&state, json, &prompt, &runtime),
            Self::Restore { state, whole_prompt, json, prompt, runtime, generation } => {
                restore(&Saved::open(&state)?, whole_prompt, json, &prompt, runtime, &generation)
            }
            Self::Inspect { state, model, output } => inspect(state, model, &output),
            Self::Export { state, file, model, gguf_order } => {
                let saved = Saved::open(&state)?;
                if let Some(model) = model {
                    ensure!(
                        super::machine::locate(Some(&model))?.hash()? == saved.header.model_sha256,
                        "the state was saved from another model, {}; drop -m",
                        saved.header.model
                    );
                }
                ensure!(
                    std::fs::canonicalize(&file).ok() != std::fs::canonicalize(&state).ok(),
                    "the output is the state itself; write it elsewhere"
                );
                saved.header.shape.plain_sections()?;
                let written = tensors::export(
                    &saved.header,
                    &tensors::layers(&saved.header, &saved.sections()?)?,
                    &file,
                    gguf_order,
                )?;
                print(
                    &written
                        .iter()
                        .map(|(name, shape)| {
                            format!("{name}: f32 {shape:?} (layers, KV heads, tokens, head size)\n")
                        })
                        .collect::<String>(),
                )
                .map(|()| Exit::Done)
            }
            Self::Diff { candidate, reference, attribute, ctx, chunks, prompt, runtime, output } => {
                let runtime = Runtime {
                    kv: Some(
                        candidate
                            .or(runtime.kv.clone())
                            .context("no candidate was given; add one, such as --kv ctk=q4_0,ctv=q4_0")?,
                    ),
                    ..runtime
                };
                diff(
                    &Runtime { kv: reference, ..runtime.clone() },
                    &runtime,
                    &prompt,
                    ctx,
                    attribute.then_some(chunks),
                    &output,
                )
            }
            Self::Ttft { lengths, types, runs, prompt, runtime, output } => {
                output.check()?;
                let (file, variant) = runtime.open()?;
                let model = Model::open(&file, &variant)?;
                let typed = types.iter().map(|name| Variant {
                    ctk: name.trim().to_lowercase(),
                    ctv: name.trim().to_lowercase(),
                    ..variant.clone()
                });
                let variants = if types.is_empty() { vec![variant.clone()] } else { typed.collect() };
                variants
                    .iter()
                    .try_for_each(|variant| crate::model::compatibility::check_native(&file, variant))?;
                let (text, mut rows) = (prompt.tokens_or_corpus(model.vocab())?, Vec::new());
                ensure!(!text.is_empty(), "the prompt is empty; give it some text");
                let bar = notice::work_bar("timing", (variants.len() * lengths.iter().sum::<usize>()) as u64);
                for (variant, &length) in
                    variants.iter().flat_map(|variant| lengths.iter().map(move |length| (variant, length)))
                {
                    let (mut engine, header) = engine(&model, &file, variant, length, &runtime)?;
                    // The time does not depend on the words, so a short text is repeated.
                    rows.push(
                        ttft::measure(
                            &mut engine,
                            &header,
                            &text.iter().copied().cycle().take(length).collect::<Vec<_>>(),
                            runs,
                        )
                        .or_broke()?,
                    );
                    bar.inc(length as u64);
                }
                drop(bar);
                output.show(
                    "ttft",
                    &json!({ "rows": rows }),
                    &Document {
                        title: format!("Time to the first token of {}", file.name()),
                        blocks: report::first_token(&rows),
                    },
                )
            }
        }
    }
}

fn save(state: &Path, as_json: bool, prompt: &Prompt, runtime: &Runtime) -> Result<Exit> {
    let text = prompt.text()?.context("no prompt was given; add -p TEXT or -f FILE")?;
    disk::check_writable(state)?;
    let (file, variant) = runtime.open()?;
    let inputs = file.shards.iter().map(|shard| &shard.path).chain(&prompt.file);
    ensure!(
        std::fs::canonicalize(state)
            .ok()
            .is_none_or(|state| inputs.flat_map(std::fs::canonicalize).all(|input| input != state)),
        "{} is an input; write the state elsewhere",
        state.display()
    );
    let model = Model::open(&file, &variant)?;
    let (mut engine, header) = prefilled(&model, &file, &variant, &model.vocab().prompt(&text)?, runtime)?;
    let (bytes, tokens) = (file::save(state, &header, &mut engine).or_broke()?, header.tokens.len());
    let said = crate::wording::printable(&format!(
        "saved {tokens} tokens of {} to {} ({})",
        header.variant.title(),
        state.display(),
        size(bytes)
    )) + "\n";
    print(&if as_json {
        json(&json!({ "tokens": tokens, "bytes": bytes, "variant": header.variant }))?
    } else {
        said
    })
    .map(|()| Exit::Done)
}

fn restore(
    saved: &Saved,
    whole_prompt: bool,
    as_json: bool,
    prompt: &Prompt,
    runtime: Runtime,
    generation: &Generation,
) -> Result<Exit> {
    let (options, text) = (generation.options()?, prompt.text()?.unwrap_or_default());
    let runtime = Runtime {
        model: runtime.model.clone().or(Some(saved.header.model.clone())),
        kv: runtime.kv.clone().or(Some(saved.header.variant.clone())),
        ..runtime
    };
    let (file, variant) = runtime.open()?;
    let model = Model::open(&file, &variant)?;
    let (vocab, held) = (model.vocab(), &saved.header.tokens);
    let (before, typed) = (vocab.text(held), vocab.without_opening(&text));
    let before = vocab.without_opening(&before).trim_start();
    let is_whole = whole_prompt || (!before.is_empty() && typed.trim_start().starts_with(before));
    let tokens =
        if is_whole { vocab.prompt(&text)? } else { [&held[..], &vocab.fragment(&text, true)?].concat() };
    let (mut engine, ours) =
        engine(&model, &file, &variant, held.len().max(tokens.len() + generation.n_predict), &runtime)?;
    if !saved.restore(&ours, &mut engine)? {
        notice::warn(format!(
            "the state was saved by llama.cpp {}, not {}, so it is rebuilt from its tokens; save it again to restore it quickly",
            saved.header.llama_cpp, ours.llama_cpp
        ));
    }
    engine.check_prompt(&tokens)?;
    let generated = stream(&mut engine, &tokens, &options, as_json)?;
    let (mut value, recomputed) = (json!(generated), generated.prompt_tokens - generated.reused_tokens);
    value["recomputed_tokens"] = recomputed.into();
    if as_json {
        print(&json(&value)?)?
    } else {
        notice::note(format!("[{} tokens reused, {recomputed} recomputed]", generated.reused_tokens))
    }
    Ok(Exit::Done)
}

fn inspect(state: Option<PathBuf>, model: Option<String>, output: &Output) -> Result<Exit> {
    output.check()?;
    let is_model =
        |path: &PathBuf| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf"));
    let saved = state.as_ref().filter(|path| !is_model(path)).map(|path| Saved::open(path)).transpose()?;
    let shape = match (&saved, state.or(model.clone().map(PathBuf::from)).filter(|path| path.is_file())) {
        (Some(saved), _) => saved.header.shape.clone(),
        (_, Some(path)) => CacheShape::of(&ModelFile::open_headers(&path)?)?,
        _ => CacheShape::of(&super::machine::locate(model.as_deref())?)?,
    };
    let (mut value, mut blocks) = (json!(shape), report::shape(&shape));
    for (index, section) in shape.sections.iter().flatten().enumerate() {
        value["sections"][index]["bytes_per_token"] = section.bytes_per_token().into_iter().collect();
    }
    if let Some(Saved { header, .. }) = &saved {
        let bytes = saved.as_ref().map_or(0, Saved::bytes);
        value["state"] = json!({ "tokens": header.tokens.len(), "bytes": bytes, "variant": header.variant, "rotations": header.rotations, "rope": header.rope, "model": header.model, "model_sha256": header.model_sha256, "llama_cpp": header.llama_cpp });
        blocks.push(Block::Text(format!(
            "The state holds {} tokens as {} in {}, from {} (SHA-256 {:.12}) and llama.cpp {}.",
            header.tokens.len(),
            header.variant,
            size(bytes),
            header.model,
            header.model_sha256,
            header.llama_cpp
        )));
    }
    output.show("inspect", &value, &Document { title: "The KV cache".into(), blocks })
}

fn diff(
    reference: &Runtime,
    candidate: &Runtime,
    prompt: &Prompt,
    ctx: Option<usize>,
    attribute: Option<usize>,
    output: &Output,
) -> Result<Exit> {
    output.check()?;
    let ((their_file, theirs), (file, ours)) = (reference.open()?, candidate.open()?);
    crate::model::compatibility::check_same_vocabulary(&their_file, &file)?;
    CacheShape::of(&file)?.plain_sections()?;
    let model = Model::open(&their_file, &theirs)?;
    let all = prompt.tokens_or_corpus(model.vocab())?;
    let tokens =
        &all[..all.len().min(ctx.unwrap_or(if prompt.text()?.is_some() { usize::MAX } else { 512 }))];
    let state = |model: &Rc<Model>, file, variant| {
        prefilled(model, file, variant, tokens, candidate)
            .and_then(|(mut engine, header)| Ok((engine.context.state()?, header)))
    };
    let (their_state, their_header) = state(&model, &their_file, &theirs)?;
    drop(model);
    let model = Model::open(&file, &ours)?;
    let (our_state, header) = state(&model, &file, &ours)?;
    let (a, b) = (
        layout::parse(&their_state, header.cell_extra_bytes)?,
        layout::parse(&our_state, header.cell_extra_bytes)?,
    );
    let differences =
        tensors::differences(&tensors::layers(&their_header, &a)?, &tensors::layers(&header, &b)?)?;
    let length = ctx.unwrap_or(512).min(all.len());
    ensure!(attribute.is_none() || length >= 8, "--attribute needs a prompt of at least 8 tokens");
    let chunks = |most| {
        all.chunks_exact(length)
            .take(most)
            .map(|tokens| Chunk::plain(tokens, length / 2, model.vocab().added_bos()))
            .collect::<Vec<_>>()
    };
    let attribution = attribute
        .map(|most| attribution::attribute(&model, &ours, &chunks(most), candidate.machine.threads()))
        .transpose()?;
    let mut blocks = vec![Block::Lead(format!(
        "The cache of {} against {}, over {} tokens.",
        ours.title(),
        theirs.title(),
        tokens.len()
    ))];
    blocks.extend(
        report::differences(&differences).into_iter().chain(attribution.iter().flat_map(report::attribution)),
    );
    output.show("diff", &json!({ "reference": theirs, "candidate": ours, "tokens": tokens.len(), "layers": differences, "attribution": attribution }), &Document { title: format!("Where {} loses precision", file.name()), blocks })
}
