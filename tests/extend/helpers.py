import gzip
import json

from tokenizers import Tokenizer

import tokext
from tokext.corpus.reader import Corpus

METHODS = ("add", "replace", "expand")


def sample(name):
    return list(Corpus(tokext.CorpusConfig(path=f"sample:{name}")))


def read_jsonl(path):
    with gzip.open(path, "rt", encoding="utf-8") as file:
        return [json.loads(line)["text"] for line in file]


def write_jsonl(path, texts):
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return {"path": str(path)}


def run_extend(base, output_dir, **keys):
    defaults = {"language": "hindi", "corpus": {"path": "sample:hindi"}, "extension_size": 200}
    return tokext.extend(tokext.ExtendConfig.parse({"model_id": base, "output_dir": output_dir, **defaults, **keys}))


def backend(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def spec(folder):
    return json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))


def ids_of(tokenizer, texts):
    return [encoding.ids for encoding in tokenizer.encode_batch_fast(texts, add_special_tokens=False)]


def fertility(tokenizer, texts):
    return sum(map(len, ids_of(tokenizer, texts))) / sum(len(text.split()) for text in texts)


def dead_by_the_library(result):
    """The new vocabulary entries that the library's own BPE, with whole-word lookup off, doesn't produce."""
    tokenizer = backend(result.path)
    tokenizer.model.ignore_merges = False
    end, count = result.summary["final_vocab_size"], result.summary["tokens_spliced"]
    added = tokenizer.get_added_tokens_decoder()
    tokens = {id_: tokenizer.id_to_token(id_) for id_ in range(end - count, end) if id_ not in added}
    return [token for id_, token in tokens.items() if [piece.id for piece in tokenizer.model.tokenize(token)] != [id_]]


def assert_round_trips(base, extended, texts):
    before, after = (side.decode_batch(ids_of(side, texts), skip_special_tokens=False) for side in (base, extended))
    kept = [(text, new) for text, old, new in zip(texts, before, after, strict=True) if old == text]
    assert kept
    assert [new for _, new in kept] == [text for text, _ in kept]
