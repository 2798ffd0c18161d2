"""Measurements with chosen counts and scores, for the real comparison, gates and verdicts to work on."""

from tests.golden.stored import stored
from tokext.artifacts import BpbReport, NewTokenUse, TokenUse
from tokext.measurements import EvalSet, EvalText, Measurement, Scores, TokenCounts

USE = TokenUse(sentences=[], new_tokens=NewTokenUse(most=[], least=[], unseen=[], unseen_share=0))
SCORING = BpbReport.model_validate(stored("artifacts/BpbReport/report.json"))


def eval_set(languages=None, kept="english.txt", **documents):
    """The texts of `languages`, by key, and a retention text from the file `kept`."""
    texts = {
        key: EvalText(documents=documents.get(key, []), role="target", language=name, source={"path": f"{name}.txt"})
        for key, name in (languages or {"target": "hindi"}).items()
    }
    retained = documents.get("retention", [])
    texts["retention"] = EvalText(documents=retained, role="retention", language="retention", source={"path": kept})
    return EvalSet(texts=texts)


def measured(tokens, bits=None, probe_bits=None, sizes=(1000,), size=None):
    """A model that takes these tokens and bits, by text, in documents of `sizes` words, characters and bytes."""
    sizes = list(sizes)
    counts = {
        key: TokenCounts(tokens=each, words=sizes, chars=sizes, distinct_tokens=1, seconds=0)
        for key, each in tokens.items()
    }
    scores = {
        key: Scores(report=SCORING, bits=each, num_bytes=sizes, probe_bits=(probe_bits or {}).get(key, []))
        for key, each in (bits or {}).items()
    }
    keys = {"label": "model", "model_id": "model", "vocab_size": 1, "fix_mistral_regex": False, "use": USE}
    return Measurement(**keys, headline_metric="fertility", counts=counts, scores=scores, model_size=size)


def pair(texts, saved, ratios):
    """A base and a result that saves these shares of its tokens and has these multiples of its bits, by text."""
    base = measured({key: [6000] for key in texts.texts}, {key: [1] for key in ratios}, sizes=[1])
    tokens = {key: [round(6000 * (1 - saved.get(key, 0)))] for key in texts.texts}
    return base, measured(tokens, {key: [ratio] for key, ratio in ratios.items()}, sizes=[1])
