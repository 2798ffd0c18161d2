"""Learned tokens occur when the tokenizer, reloaded from its files, encodes the text that they were learned from."""

import json
import random
import shutil
import unicodedata
from collections import Counter
from itertools import chain

import pytest
from tokenizers import normalizers

from tests.extend.helpers import assert_round_trips, backend, ids_of, run_extend, sample, spec, write_jsonl
from tokext.artifacts import ModelRef
from tokext.languages import profiles, resolve_language
from tokext.languages.scripts import letters_in
from tokext.stages.extend.build import expand
from tokext.stages.extend.review import unseen_share
from tokext.tokenizer.continued_bpe import splice
from tokext.tokenizer.load import load_tokenizer

HINDI = sample("hindi")
TSHEG = "\u0f0b"
SYLLABLES = [first + vowel + last for first in "ཀགདབ" for vowel in ("", "\u0f72", "\u0f74") for last in "ངན"]
# Languages with the same script and normalizer are trained alike.
KINDS = list({(p.remove_script, p.script_normalizer): name for name, p in profiles().items()}.values())
TYPED_AFTER_WORDS = {"tibetan": TSHEG, "ethiopic": "\u1361", "khmer": "\u200b"}


def never_occurring(result, texts):
    """The new tokens that are neither in the encoded `texts` nor merged into one that is."""
    tokenizer = backend(result.path)
    needed = {tokenizer.id_to_token(id_) for id_ in set(chain.from_iterable(ids_of(tokenizer, texts)))}
    for left, right in reversed(spec(result.path)["model"]["merges"]):
        if left + right in needed:
            needed |= {left, right}
    end = tokenizer.get_vocab_size()
    new = map(tokenizer.id_to_token, range(end - result.summary["tokens_spliced"], end))
    return [token for token in new if token not in needed]


def made_up_text(name):
    """Seeded words of the language's letters, with its way of parting them, punctuation and digits."""
    language, draw = resolve_language(name), random.Random(name)
    letters = draw.choices(letters_in(language.letters_class), k=24) if language.has_own_script else "aeilmnostuw"
    words = ["".join(draw.choices(letters, k=draw.randint(1, 6))) for _ in range(60)]
    gap = TYPED_AFTER_WORDS.get(language.remove_script, " " if language.uses_spaces else "")
    endings = [gap] * 12 + [" ", ", ", ".\n", " 12 ", "-", "  "]
    return ["".join(word + draw.choice(endings) for word in draw.choices(words, k=40)) for _ in range(12)]


def extended_on(base, folder, texts, **keys):
    return run_extend(base, folder, corpus=write_jsonl(folder / "c.jsonl", texts), **keys)


def edited(base, folder, **parts):
    tokenizer = backend(shutil.copytree(base, folder))
    for name, part in parts.items():
        setattr(tokenizer, name, part)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.mark.parametrize("style", ["specials_last", "metaspace"])
@pytest.mark.parametrize("name", KINDS)
def test_learned_tokens_occur_for_every_kind_of_profile(bases, tmp_path, name, style):
    texts = made_up_text(name)
    result = extended_on(bases[style], tmp_path, texts, language=name, extension_size=80)
    assert result.summary["tokens_spliced"] == 80
    assert never_occurring(result, texts) == []


@pytest.mark.parametrize("fraction", [0, 0.3])
@pytest.mark.parametrize("style", ["specials_last", "metaspace"])
@pytest.mark.parametrize("name", ["hindi", "english"])
def test_learned_tokens_occur_in_the_samples(bases, tmp_path, name, style, fraction):
    result = extended_on(bases[style], tmp_path, sample(name), language=name, multiword_fraction=fraction)
    assert result.summary["multiword_tokens"] == 200 * fraction
    assert never_occurring(result, sample(name)) == []
    assert result.summary["unseen_token_share"] == 0
    assert bool(result.summary["unstable_boundary_share"]) == bool(fraction)
    assert any("lm-evaluation-harness" in warning for warning in result.summary["warnings"]) == bool(fraction)


@pytest.mark.parametrize("name", ["hindi", "marathi", "malayalam", "thai", "ukrainian", "vietnamese", "english"])
@pytest.mark.parametrize("base", ["llama3", "mistral7b"])
@pytest.mark.slow
def test_learned_tokens_occur_in_real_text_on_real_bases(real_base, corpora, tmp_path, base, name):
    texts = (corpora / name / "news.txt").read_text(encoding="utf-8").splitlines()[:500]
    result = extended_on(real_base(base), tmp_path, texts, language=name, extension_size=500)
    assert never_occurring(result, texts) == []


@pytest.mark.parametrize("sign", [TSHEG, "-"])
def test_a_base_whose_own_merges_join_punctuation_to_letters(bases, tmp_path, sign):
    # As Gemma's do with the tsheg.
    base = shutil.copytree(bases["metaspace"], tmp_path / "base")
    file, letters = spec(base), sorted(set("".join(SYLLABLES)) | {sign})
    for token in [*letters, *(sign + letter for letter in "ཀགདབ")]:
        file["model"]["vocab"].setdefault(token, len(file["model"]["vocab"]))
    file["model"]["merges"] += [[sign, letter] for letter in "ཀགདབ"]
    (base / "tokenizer.json").write_text(json.dumps(file))
    draw = random.Random(0)
    texts = ["ང" + sign + sign.join(draw.choices(SYLLABLES, k=20)) for _ in range(50)]
    result = extended_on(base, tmp_path, texts, language="tibetan", extension_size=20)
    assert result.summary["tokens_spliced"] == 20
    assert never_occurring(result, texts) == []


@pytest.mark.parametrize("sign", TYPED_AFTER_WORDS.values())
def test_a_sign_that_ends_each_syllable_joins_it(bases, tmp_path, sign):
    draw = random.Random(0)
    texts = [sign.join(draw.choices(SYLLABLES, k=20)) for _ in range(200)]
    result = extended_on(bases["metaspace"], tmp_path, texts[:150], language="tibetan", extension_size=150)
    assert sum(map(len, ids_of(backend(result.path), texts[150:]))) < 1.3 * 50 * 20


@pytest.mark.parametrize("prepends", [False, True])
def test_only_a_documents_first_word_is_learned_with_a_space_that_is_not_typed(bases, tmp_path, prepends):
    base = bases["metaspace"]
    if prepends:
        llama2 = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
        base = edited(base, tmp_path / "base", normalizer=llama2, pre_tokenizer=None)
    texts = ["ไทย"] * 50 + ["x" + "ก1" * 499 + "1" + "ษ1" * 20_000]
    result = extended_on(base, tmp_path, texts, language="thai")
    assert never_occurring(result, texts) == []
    assert backend(result.path).encode("ไทย", add_special_tokens=False).tokens == ["▁ไทย"]


@pytest.mark.parametrize("style", ["specials_first", "metaspace", "gpt2"])
def test_the_normalizer_hides_nothing_that_the_base_will_meet(bases, tmp_path, style):
    texts = [text.replace("ज", "\u095b").replace("र", "\u00adर") for text in HINDI[:40]]
    result = extended_on(bases[style], tmp_path, texts)
    assert never_occurring(result, texts) == []
    tokenizer = backend(result.path)
    new = tokenizer.decode(list(range(result.summary["base_vocab_size"], tokenizer.get_vocab_size())))
    assert not {"\u00ad", "\0"} & set(new)
    assert ("\u095b" in new) == (style != "gpt2")  # which has NFC


def test_literals_are_matched_after_the_bases_nfc(bases, tmp_path):
    texts = ["Một người bán hàng đến thành phố, và học sinh về nhà."] * 3
    result = extended_on(bases["gpt2"], tmp_path, texts, language="vietnamese", method="expand")
    tokenizer = backend(result.path)
    composed, decomposed = ids_of(tokenizer, [texts[0], unicodedata.normalize("NFD", texts[0])])
    assert composed == decomposed
    assert max(composed) >= result.summary["base_vocab_size"]
    assert_round_trips(backend(bases["gpt2"]), tokenizer, texts)


@pytest.mark.parametrize(
    ("grow", "share"),
    [
        (lambda base: splice(base, ["qq", "qqz", "zx", "zxx"], 4), 0.5),
        (lambda base: expand(base, ["qq", "qqz", "zx", "zxx"]), 0.5),
        (lambda base: splice(base, ["qq", "qqz"], 2), 0),
    ],
)
@pytest.mark.parametrize("style", ["gpt2", "metaspace"])
def test_the_share_spares_only_steps_to_tokens_that_occur(bases, caplog, style, grow, share):
    base = load_tokenizer(ModelRef(str(bases[style]))).bpe
    base = base.with_tokens([letter for letter in "qzx" if letter not in base.ids])
    assert unseen_share(grow(base), range(len(base), len(grow(base))), Counter([" qqz", " river"]), []) == share
    assert ("never occur" in caplog.text) == bool(share)


def test_the_share_finds_phrases_in_the_running_text(bases, tmp_path):
    result = run_extend(bases["gpt2"], tmp_path, multiword_fraction=0.25)
    bpe, counts = load_tokenizer(ModelRef(str(result.path))).bpe, Counter(f" {w}" for w in " ".join(HINDI).split())
    assert unseen_share(bpe, range(len(bpe))[-200:], counts, HINDI) == 0
    assert unseen_share(bpe, range(len(bpe))[-200:], counts, []) >= 0.25
