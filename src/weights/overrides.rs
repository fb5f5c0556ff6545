//! Types for single tensors, as llama-quantize takes them: `PATTERN=TYPE` on its own or in a file.

use crate::disk::text;
use crate::ggml::TensorType;
use crate::llama::quantize::{Overrides, Rule};
use crate::model::ModelFile;
use crate::model::gguf::Tensor;
use crate::spec::Recipe;
use crate::wording::{count, shortened};
use anyhow::{Context, Result, bail, ensure};
use regex::Regex;
use std::path::Path;

/// Far more than a rule for each tensor of any model takes.
const MAX_FILE_BYTES: u64 = 1 << 20;
/// llama.cpp compiles a pattern recursively, and a very long one would overflow its stack.
const MAX_PATTERN_BYTES: usize = 4096;
const MAX_QUOTED_CHARACTERS: usize = 60;

/// The overrides of a spec. Rules that were typed come before those of its file, and so win.
pub fn of_recipe(recipe: &Recipe) -> Result<Overrides> {
    let mut rules = Vec::new();
    for typed in &recipe.tensor_types {
        rules.push(parse_rule(typed).context("in tensor-type")?);
    }
    if let Some(file) = &recipe.tensor_type_file {
        rules.extend(read(file)?);
    }
    let kind_of = |name: &Option<String>| name.as_deref().map(TensorType::for_weights).transpose();
    Ok(Overrides {
        rules,
        token_embedding: kind_of(&recipe.token_embedding_type)?,
        output: kind_of(&recipe.output_tensor_type)?,
    })
}

/// Reads a recipe file.
pub fn read(path: &Path) -> Result<Vec<Rule>> {
    let contents = text::read(path, MAX_FILE_BYTES)?;
    parse(&contents).with_context(|| format!("in the recipe {}", path.display()))
}

/// Rules stand apart by any white space. A `#` starts a comment, which llama-quantize lacks.
pub fn parse(contents: &str) -> Result<Vec<Rule>> {
    let mut rules = Vec::new();
    for (index, line) in contents.split(['\n', '\r']).enumerate() {
        let uncommented = line.split('#').next().unwrap_or(line);
        let tightened = crate::pattern!(r"\s*=\s*").replace_all(uncommented, "=");
        for word in tightened.split_whitespace() {
            rules.push(parse_rule(word).with_context(|| format!("line {}", index + 1))?);
        }
    }
    ensure!(
        !rules.is_empty(),
        "it holds no rule; write one a line, such as attn_v=q8_0"
    );
    Ok(rules)
}

fn parse_rule(word: &str) -> Result<Rule> {
    let Some((pattern, kind)) = word
        .split_once('=')
        .filter(|(pattern, _)| !pattern.is_empty())
    else {
        bail!(
            "`{}` is not PATTERN=TYPE; write it like attn_v=q8_0",
            shortened(word, MAX_QUOTED_CHARACTERS)
        );
    };
    ensure!(
        pattern.len() <= MAX_PATTERN_BYTES && !pattern.contains('\0'),
        "a pattern may be at most {MAX_PATTERN_BYTES} bytes of text; split it into several rules"
    );
    Ok(Rule {
        // As llama-quantize does.
        pattern: pattern.trim().to_lowercase(),
        kind: TensorType::for_weights(&shortened(kind, MAX_QUOTED_CHARACTERS))?,
    })
}

/// A recipe file that gives each of these tensors its type, and matches no other.
pub fn recipe_text<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<String> {
    let mut lines = String::new();
    for tensor in tensors {
        let pattern = tensor.name.replace('.', r"\.");
        lines += &format!("^{pattern}$={}\n", tensor.known_kind()?);
    }
    Ok(lines)
}

/// Refuses overrides that llama.cpp would abort on, and warns of those that it would ignore.
pub fn check(overrides: &Overrides, source: &ModelFile) -> Result<Vec<String>> {
    let tensor_named = |name: &str| source.tensors().find(|tensor| tensor.name == name);
    let embeddings = tensor_named("token_embd.weight");
    let head = tensor_named("output.weight");
    if let (Some(kind), Some(tensor)) = (overrides.token_embedding, embeddings) {
        tensor.in_type(kind).context("token-embedding-type")?;
    }
    if let (Some(kind), Some(tensor)) = (overrides.output, head) {
        tensor.in_type(kind).context("output-tensor-type")?;
    }

    let mut warnings = Vec::from_iter(warning_of_idle_rules(&overrides.rules, source));
    if head.is_none() && overrides.output.is_some() && overrides.token_embedding.is_some() {
        warnings.push(
            "output-tensor-type has no effect: this model's embeddings are its output tensor too, \
             and token-embedding-type decides their type"
                .into(),
        );
    }
    Ok(warnings)
}

fn warning_of_idle_rules(rules: &[Rule], source: &ModelFile) -> Option<String> {
    let mut unmatched: Vec<&Tensor> = source.tensors().collect();
    unmatched.retain(|tensor| tensor.shape.len() > 1);
    let mut idle = Vec::new();
    for rule in rules {
        // llama.cpp knows some forms that this dialect lacks, and itself refuses what is neither.
        let Ok(pattern) = Regex::new(&rule.pattern) else {
            continue;
        };
        let before = unmatched.len();
        unmatched.retain(|tensor| !pattern.is_match(&tensor.name));
        if unmatched.len() == before {
            idle.push(&rule.pattern);
        }
    }
    let first = shortened(idle.first()?, MAX_QUOTED_CHARACTERS);
    Some(format!(
        "no matrix of {} is left for {}, such as `{first}`; check the spelling, and that no \
         earlier rule takes the same tensors",
        source.name(),
        count(idle.len(), "tensor type rule")
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_file_reads_as_people_type_it() {
        let clean = parse("attn_v=q8_0\nblk\\.(1|2)\\.ffn=q4_k\n").unwrap();
        let typed = "# mine\r\n\r\n  ATTN_V = Q8_0\tblk\\.(1|2)\\.ffn=q4_K # most\r";
        assert_eq!(parse(typed).unwrap(), clean);
        assert_eq!(clean.len(), 2);
    }

    #[test]
    fn faults_are_named_with_their_line() {
        let faults = [
            (
                "a=q8_0\nattn_v q8_0",
                "line 2: `attn_v` is not PATTERN=TYPE",
            ),
            ("a=q4_k_m", "`q4_k_m` is not a type of one tensor"),
            ("=q8_0", "not PATTERN=TYPE"),
            ("# nothing", "holds no rule"),
        ];
        for (contents, fault) in faults {
            let message = format!("{:#}", parse(contents).unwrap_err());
            assert!(message.contains(fault), "{message}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded::cases(128))]
        #[test]
        fn a_written_rule_matches_its_own_tensor_alone(
            names in prop::collection::btree_set("blk\\.[0-9]{1,2}\\.[ab_]{1,2}", 1..8),
        ) {
            let tensor = |name| Tensor::planned(name, vec![32, 2], TensorType::Q4_0).unwrap();
            let tensors: Vec<Tensor> = names.iter().map(tensor).collect();
            let rules = parse(&recipe_text(&tensors).unwrap()).unwrap();
            for (rule, own_name) in rules.iter().zip(&names) {
                let pattern = Regex::new(&rule.pattern).unwrap();
                for name in &names {
                    prop_assert_eq!(pattern.is_match(name), name == own_name);
                }
            }
        }
    }
}
