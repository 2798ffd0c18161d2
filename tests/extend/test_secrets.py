"""Addresses and keys never shape a vocabulary. All of those below are made up."""

import pytest

from tests.extend.helpers import METHODS, backend, run_extend, sample, write_jsonl
from tokext.config.corpus import CorpusConfig
from tokext.corpus.counting import Counting
from tokext.corpus.parallel import ParallelCorpus

SECRETS = [
    "ghanshyam.verma@dainikpatra.org",
    "<ghanshyam@intranet>",
    "संपादक@डाटामेल.भारत",
    "https://dainikpatra.in/झुनझुनवाला?session=abcdef",
    "postgres://admin:swordfish@database/prod",
    "www.dainikpatra.in",
    "dainikpatra.com",
    "dainikpatra.in/login",
    "sk-proj-Zx81QpLmVt42RkWy",
    "sk_live_swordfishtrombone",
    "AKIAZXQPLMVTRKWYBNCD",
    "hgfdsapoiuytrewlmnasdfghtuoipweyrml",
    "ZxQpLmvTRkwYbNcdHJ",
    "9f86d081884c7d65",
    "123e4567-e89b-12d3-a456-426614174000",
    "password=swordfish",
    '"api_key":"swordfish"',
]
ORDINARY = [
    *("COVID-19-related", "5-hydroxytryptamine", "H1N1", "U.S.A.", "and/or", "1,000,000.50", "10:30", "km/h"),
    *("getElementsByTagName", "convert_utf8_to_utf16", "self.tokens.append(token)", "@property", "Node.js"),
    *("internationalization", "INTERNATIONALIZATION", "task-specific-fine-tuning", "हिन्दी-भाषी", "key:", "ended.Then"),
]


def counted(folder, text):
    corpus = ParallelCorpus(CorpusConfig.parse(write_jsonl(folder / "c.jsonl", [text])))
    return Counting(None, str, 1000, 10).whole(corpus).counts


@pytest.mark.parametrize("secret", SECRETS)
def test_word_counts_hold_nothing_of_a_secret(tmp_path, secret):
    assert counted(tmp_path, f"लिखें {secret}\nधन्यवाद") == {"लिखें": 1, " \0\nधन्यवाद": 1}


def test_ordinary_words_are_counted(tmp_path):
    assert [word.strip() for word in counted(tmp_path, " ".join(["~", *ORDINARY]))] == [*sorted(ORDINARY), "~"]


def test_text_without_spaces_is_kept_around_a_secret(tmp_path):
    text = "河水涨了。mail@dainikpatra.org。桥关了Zx81QpLmVt42RkWy今天"
    assert counted(tmp_path, text) == {"河水涨了。\0。桥关了\0今天": 1}


@pytest.mark.parametrize(
    ("style", "keys"),
    [*(("gpt2", {"method": method}) for method in METHODS), ("metaspace", {"multiword_fraction": 0.3})],
    ids=str,
)
def test_the_vocabulary_is_the_same_whatever_the_secrets_are(bases, tmp_path, style, keys):
    def vocabulary(secrets):
        texts = [f"{text} संपर्क {' और '.join(secrets)}" for text in sample("hindi")[:40]]
        result = run_extend(bases[style], tmp_path, corpus=write_jsonl(tmp_path / "c.jsonl", texts), **keys)
        return backend(result.path).get_vocab()

    assert vocabulary(SECRETS) == vocabulary(["a@b.org"] * len(SECRETS))
