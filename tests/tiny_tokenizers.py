"""Small real tokenizers, trained on the spot, each laid out like a production family."""

import json

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
MARK_AWARE_PATTERN = r"[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
CHAT_TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
SPECIALS = ["<unk>", "<s>", "</s>"]
STYLES = ("specials_first", "specials_last", "gpt2", "metaspace")

# Model-written. The few Hindi and Vietnamese words leave residual tokens for `replace` to remove.
TRAINING_TEXT = [
    "The river rises in the northern hills and runs south through farms, forests and small market towns.",
    "In 1921 the first bridge was built, and the people there still call it the new one.",
    "She said that it's not the weather but the waiting which makes the winter feel so long.",
    "Children learn to read by hearing stories, and then by telling them again in their own words.",
    "यह एक नदी है और वह एक शहर है। नदी का पानी शहर के लोग पीते हैं।",
    "Người Việt ở đây được học tiếng Việt.",
] * 3


def write_tokenizer(folder, style, texts=TRAINING_TEXT, vocab_size=520):
    """`specials_first` is laid out like tekken, `specials_last` like llama3 and `metaspace` like mistral7b."""
    backend = _metaspace(texts, vocab_size) if style == "metaspace" else _byte_level(style, texts, vocab_size)
    backend.add_special_tokens(SPECIALS)
    if style in ("specials_last", "metaspace"):
        bos = [("<s>", backend.token_to_id("<s>"))]
        backend.post_processor = processors.TemplateProcessing(
            single="<s> $A", pair="<s> $A <s> $B", special_tokens=bos
        )
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, unk_token="<unk>", bos_token="<s>", eos_token="</s>")
    tokenizer.chat_template = CHAT_TEMPLATE
    tokenizer.save_pretrained(folder)
    return folder


def _byte_level(style, texts, vocab_size):
    backend = Tokenizer(models.BPE(ignore_merges=style != "gpt2"))
    if style == "gpt2":
        backend.normalizer = normalizers.NFC()
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    else:
        pattern = Regex(LLAMA3_PATTERN if style == "specials_last" else MARK_AWARE_PATTERN)
        to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        backend.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split(pattern, "isolated"), to_bytes])
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        special_tokens=[] if style == "specials_last" else SPECIALS,
        show_progress=False,
    )
    backend.train_from_iterator(texts, trainer)
    return backend


def _metaspace(texts, vocab_size):
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = pre_tokenizers.Metaspace()
    reserved = SPECIALS + [f"<0x{byte:02X}>" for byte in range(256)]
    trainer = trainers.BpeTrainer(vocab_size=vocab_size, special_tokens=reserved, show_progress=False)
    trained.train_from_iterator(texts, trainer)
    model = json.loads(trained.to_str())["model"]
    merges = [tuple(merge) for merge in model["merges"]]
    backend = Tokenizer(models.BPE(model["vocab"], merges, byte_fallback=True, fuse_unk=True))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    backend.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    return backend
