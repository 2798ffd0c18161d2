"""Corpora to tokenize, and a reader of token files that shares no code with the writer."""

import json
import struct
from itertools import accumulate

import fsspec
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from tests.tiny_tokenizers import CHAT_TEMPLATE, TRAINING_TEXT
from tokext import TokenizeConfig, tokenize
from tokext.stages.tokenize import plan

TEXTS = [f"{TRAINING_TEXT[number % 6]} {number}" for number in range(60)]


def write_corpus(folder, files):
    folder.mkdir(exist_ok=True)
    for index, texts in enumerate(files):
        (folder / f"{index}.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return folder


def write_instruct(folder, eos, others, template=CHAT_TEMPLATE):
    """A tokenizer of bytes whose EOS ends a chat's turn. A string among the `others` is a special token."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({letter: id_ for id_, letter in enumerate([*alphabet, "th"])}, [("t", "h")]))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    backend.add_special_tokens([eos, *(token for token in others if isinstance(token, str))])
    backend.add_tokens([token for token in others if not isinstance(token, str)])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=eos, chat_template=template)
    tokenizer.save_pretrained(folder)
    return tokenizer


def allow_small_shards(patch):
    """Let any file with text be a shard, so that a few documents make several."""
    patch.setattr(plan, "FEWEST_DOCUMENTS", 1)
    patch.setattr(plan, "_FEWEST_CHARS", 1)


def configure(tokenizer, corpus, output_dir, **keys):
    corpus = corpus if isinstance(corpus, dict) else {"path": corpus}
    return TokenizeConfig.parse(
        {"tokenizer": tokenizer, "corpus": corpus, "output_dir": output_dir, "workers": 1} | keys
    )


def run(*arguments, **keys):
    return tokenize(configure(*arguments, **keys))


def read_prefix(prefix):
    with fsspec.open(f"{prefix}.idx") as index_file, fsspec.open(f"{prefix}.bin") as bin_file:
        index, data = index_file.read(), bin_file.read()
    assert index[:9] == b"MMIDIDX\0\0"
    version, code, count, bounds = struct.unpack("<QBQQ", index[9:34])
    assert (version, bounds) == (1, count + 1)
    letter, size = {4: ("i", 4), 8: ("H", 2)}[code]
    entries = list(struct.unpack(f"<{count}i{count}q{count + 1}q", index[34:]))
    lengths, offsets, starts = entries[:count], entries[count : 2 * count], entries[2 * count :]
    assert [*offsets, len(data)] == list(accumulate((length * size for length in lengths), initial=0))
    assert starts == list(range(count + 1))
    return [list(struct.unpack_from(f"<{n}{letter}", data, at)) for n, at in zip(lengths, offsets, strict=True)]


def read_documents(folder):
    """The ids of each document, from the files that `tokens.json` names."""
    with fsspec.open(f"{folder}/tokens.json") as file:
        blend = json.load(file)["blend"]
    shards = list(map(read_prefix, blend[1::2]))
    assert blend[::2] == [str(sum(map(len, shard))) for shard in shards]
    return [ids for shard in shards for ids in shard]


def expected_ids(tokenizer, texts):
    return [[*ids, tokenizer.eos_token_id] for ids in tokenizer(texts, split_special_tokens=True)["input_ids"]]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
