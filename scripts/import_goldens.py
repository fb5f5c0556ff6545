#!/usr/bin/env python3
"""Writes tests/fixtures/import: tiny random models, and what transformers makes of them.

It needs torch, transformers 5 and sentencepiece, and downloads nothing.
"""

import io
import json
import math
import re
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import sentencepiece
import torch
import transformers
from tokenizers import (
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    LlamaTokenizer,
    PreTrainedModel,
    PreTrainedTokenizerFast,
    Qwen2Tokenizer,
)

FIXTURES = Path(__file__).resolve().parent.parent / "tests/fixtures/import"
# refract drops a file's last newline.
PROSE = (FIXTURES / "text.txt").read_text(encoding="utf-8").removesuffix("\n")
CHUNK_TOKENS = 64
TRAINED_TOKENS = 600
# More than any tokenizer has, as in real models.
EMBEDDINGS = 608

LLAMA3_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TEKKEN_SPLIT = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|"
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|"
    r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

# Texts on which the ways of splitting differ. The tokenizers learn merges from them.
TRAINED_TEXTS = [
    "It's I'LL we'Ve they'd o'clock 'tis",
    "1 12 123 1234 1234567 3.14159 1,200 x86_64",
    "two  spaces,   three,        eight and one after ",
    "lines\n\n\nand\r\nreturns \n \ttabs\t\t.\n",
    "camelCase HTTPServer McAllister iPhone",
    "if (a[i] != b->c) { return; } // ok?!\n/usr/bin",
    "café naïve Straße привет мир",
]
# Texts with characters that no merge knows, and special tokens.
UNSEEN_TEXTS = [
    "",
    "a",
    "\n",
    "日本語のテキスト、한국어, مرحبا ٣٤٥",
    "🙂👩\u200d🔬 ½ x² \u00a0\u2003 \x01\x7f",
    "<0x41> <s <| |> [PAD607] aaaaaaa",
    "the end{eos}",
]
LEADING_SPACE = "  the start"
AFTER_SPECIAL = "the{eos}the island{eos} the"
SEPARATE_ACCENT = "cafe\u0301"
SPACES_BEFORE_DIGIT = "day  1"
INNER_CAPITAL = "zÉ zÉ zÉ"
# llama.cpp gets each of these wrong for some tokenizer.
HARD_TEXTS = [LEADING_SPACE, AFTER_SPECIAL, SEPARATE_ACCENT, SPACES_BEFORE_DIGIT, INNER_CAPITAL]


def training_lines() -> list[str]:
    """The awkward texts come several times, so that their merges are among the first."""
    return PROSE.splitlines() + 6 * [*TRAINED_TEXTS, INNER_CAPITAL]


def train_byte_level(special_tokens: list[str], lines: list[str]) -> Tokenizer:
    """Trains on unsplit text: merges then cross every boundary, and a wrong split shows."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=TRAINED_TOKENS,
        max_token_length=4,
        special_tokens=special_tokens,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(lines, trainer)
    return tokenizer


def split_by_pattern(pattern: str, bos: str, eos: str) -> PreTrainedTokenizerFast:
    """As Llama 3 and Tekken are made: they take whole words first, and open with BOS."""
    tokenizer = train_byte_level([bos, eos], training_lines())
    tokenizer.model.ignore_merges = True
    split = pre_tokenizers.Split(Regex(pattern), behavior="isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, tokenizer.pre_tokenizer])
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{bos} $A", special_tokens=[(bos, tokenizer.token_to_id(bos))]
    )
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token=bos, eos_token=eos)


def llama3_tokenizer() -> PreTrainedTokenizerFast:
    return split_by_pattern(LLAMA3_SPLIT, "<|begin_of_text|>", "<|end_of_text|>")


def tekken_tokenizer() -> PreTrainedTokenizerFast:
    return split_by_pattern(TEKKEN_SPLIT, "<s>", "</s>")


def granite_tokenizer() -> PreTrainedTokenizerFast:
    """As Granite's: it splits as GPT-2 does, and no merge holds a digit."""
    end = "<|end_of_text|>"
    without_digits = [re.sub(r"\d", "", line) for line in training_lines()]
    tokenizer = train_byte_level([end], without_digits)
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token=end, eos_token=end)


def qwen_tokenizer() -> PreTrainedTokenizerFast:
    """Its normalizer and its pattern come from transformers' own class."""
    tokenizer = train_byte_level(["<|endoftext|>"], training_lines())
    trained = json.loads(tokenizer.to_str())["model"]
    merges = [tuple(pair) for pair in trained["merges"]]
    return Qwen2Tokenizer(vocab=trained["vocab"], merges=merges)


def metaspace_tokenizer() -> PreTrainedTokenizerFast:
    """A real SentencePiece model, converted by transformers."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(training_lines()),
        model_writer=model,
        model_type="bpe",
        vocab_size=TRAINED_TOKENS,
        byte_fallback=True,
        split_digits=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        num_threads=1,
        minloglevel=2,
    )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tokenizer.model").write_bytes(model.getvalue())
        return LlamaTokenizer.from_pretrained(folder, add_bos_token=True)


def prepending_tokenizer() -> PreTrainedTokenizerFast:
    """The older form of the same, in which a normalizer deals with spaces."""
    tokenizer = metaspace_tokenizer().backend_tokenizer
    steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    tokenizer.normalizer = normalizers.Sequence(steps)
    tokenizer.pre_tokenizer = None
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", unk_token="<unk>"
    )


@dataclass
class Case:
    """One folder of the fixtures."""

    name: str
    model_type: str
    make_tokenizer: Callable[[], PreTrainedTokenizerFast]
    settings: dict[str, Any]
    # The hard texts that llama.cpp tokenizes otherwise, which the importer must warn of.
    differing: list[str] = field(default_factory=list)


COMMON_SETTINGS = {
    "vocab_size": EMBEDDINGS,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "rope_parameters": {"rope_type": "default", "rope_theta": 300.0},
}
# Within one chunk, some frequencies are kept, some blended and some slowed.
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 300.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
LINEAR_ROPE = {"rope_type": "linear", "rope_theta": 300.0, "factor": 2.0}

CASES = [
    Case(
        "llama",
        "llama",
        llama3_tokenizer,
        {"head_dim": 16, "rope_parameters": LLAMA3_ROPE, "attention_bias": True, "mlp_bias": True},
    ),
    Case(
        "granite-moe",
        "granitemoe",
        granite_tokenizer,
        {
            "intermediate_size": 24,
            "num_local_experts": 4,
            "num_experts_per_tok": 2,
            "attention_multiplier": 0.5,
            "embedding_multiplier": 3.0,
            "residual_multiplier": 0.7,
            "logits_scaling": 1.5,
            "tie_word_embeddings": True,
        },
        [SPACES_BEFORE_DIGIT],
    ),
    Case("qwen2", "qwen2", qwen_tokenizer, {}, [SEPARATE_ACCENT]),
    Case(
        "qwen3",
        "qwen3",
        qwen_tokenizer,
        {"head_dim": 16, "tie_word_embeddings": True},
        [SEPARATE_ACCENT],
    ),
    Case(
        "qwen3-moe",
        "qwen3_moe",
        qwen_tokenizer,
        {
            "head_dim": 16,
            # Over ten, since names sort `10` before `2`.
            "num_experts": 12,
            "num_experts_per_tok": 3,
            "moe_intermediate_size": 16,
            "norm_topk_prob": True,
        },
        [SEPARATE_ACCENT],
    ),
    Case("mistral", "mistral", prepending_tokenizer, {"sliding_window": CHUNK_TOKENS}),
    Case(
        "mistral-metaspace",
        "mistral",
        metaspace_tokenizer,
        {"sliding_window": None, "rope_parameters": LINEAR_ROPE},
        [LEADING_SPACE, AFTER_SPECIAL],
    ),
    Case(
        "mistral-tekken",
        "mistral",
        tekken_tokenizer,
        {"sliding_window": None, "head_dim": 16},
        [INNER_CAPITAL],
    ),
]


def random_model(case: Case, tokenizer: PreTrainedTokenizerFast) -> PreTrainedModel:
    """transformers' own start is so small, and its norms so alike, that most faults would hide."""
    config = AutoConfig.for_model(
        case.model_type,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        **(COMMON_SETTINGS | case.settings),
    )
    model = AutoModelForCausalLM.from_config(config)
    torch.manual_seed(1)
    for name, weight in model.named_parameters():
        if "norm" in name:
            torch.nn.init.uniform_(weight, 0.4, 1.8)
        elif name.endswith("bias"):
            torch.nn.init.normal_(weight, std=0.5)
        elif name.endswith("mlp.gate.weight"):
            # The last chosen expert then counts for little, since rounding can change which it is.
            torch.nn.init.normal_(weight, std=0.6)
        elif "embed_tokens" in name or "lm_head" in name:
            torch.nn.init.normal_(weight, std=0.4)
        else:
            torch.nn.init.normal_(weight, std=weight.shape[-1] ** -0.5)
    return model.to(torch.bfloat16)


def chunk_losses(model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast) -> list[float]:
    """The mean loss in the second half of each whole chunk, by llama-perplexity's protocol."""
    tokens = tokenizer.encode(PROSE)
    opening = tokenizer.encode("")
    half = CHUNK_TOKENS // 2
    losses = []
    for start in range(0, len(tokens) - CHUNK_TOKENS + 1, CHUNK_TOKENS):
        chunk = torch.tensor(opening + tokens[start + len(opening) : start + CHUNK_TOKENS])
        logits = model(chunk[None]).logits[0]
        loss = torch.nn.functional.cross_entropy(logits[half:-1], chunk[half + 1 :])
        losses.append(loss.item())
    return losses


def tokenized(texts: list[str], tokenizer: PreTrainedTokenizerFast) -> list[dict[str, Any]]:
    filled = [text.replace("{eos}", tokenizer.eos_token) for text in texts]
    return [{"text": text, "tokens": tokenizer.encode(text)} for text in filled]


def golden(case: Case, folder: Path) -> dict[str, Any]:
    """What transformers makes of the saved files."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    losses = chunk_losses(model, tokenizer)
    agreeing = [text for text in HARD_TEXTS if text not in case.differing]
    return {
        "transformers": transformers.__version__,
        "ctx": CHUNK_TOKENS,
        "perplexity": math.exp(sum(losses) / len(losses)),
        "chunk_losses": losses,
        "texts": tokenized([*TRAINED_TEXTS, *UNSEEN_TEXTS, *agreeing, PROSE], tokenizer),
        "differing_texts": tokenized(case.differing, tokenizer),
    }


def write(case: Case) -> None:
    folder = FIXTURES / case.name
    shutil.rmtree(folder, ignore_errors=True)
    tokenizer = case.make_tokenizer()
    tokenizer.save_pretrained(folder)
    random_model(case, tokenizer).save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    # The same JSON, without a line for each token.
    tokenizer_file = folder / "tokenizer.json"
    write_json(tokenizer_file, json.loads(tokenizer_file.read_text(encoding="utf-8")))
    write_json(folder / "golden.json", golden(case, folder))


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, ensure_ascii=False) + "\n", encoding="utf-8")


def main() -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()
    for case in CASES:
        write(case)


if __name__ == "__main__":
    main()
