"""A sweep's library calls, without ZenML."""

from tests.decision.measurements import eval_set
from tokext.artifacts import RETENTION, TrainingText
from tokext.config.extend import ExtendConfig
from tokext.corpus.counting import Counting
from tokext.corpus.holdout import sample_training_text
from tokext.corpus.parallel import ParallelCorpus
from tokext.corpus.reader import Corpus
from tokext.decision.measure import count_tokens
from tokext.stages.extend import Extender
from tokext.sweep.arms import build_arms
from tokext.tokenizer.load import load_tokenizer


def extend_keys(config, arm):
    keys = config.run_keys(arm)
    return keys["extend"] | {key: keys[key] for key in ("model_id", "language", "corpus")}


def build_all(config, eval_texts, folder):
    extend, base = ExtendConfig.parse(extend_keys(config, config.arms[0])), load_tokenizer(config.base)
    corpus = ParallelCorpus(config.corpus)
    words = Counting(None, extend.target_language(config.language).normalize, extend.max_distinct_words, 100).whole(
        corpus
    )
    texts = eval_set({"target": config.language}, target=eval_texts, retention=list(Corpus(config.retention_corpus)))
    running_text = sample_training_text(corpus, (), extend.multiword_sample_chars)
    extender = Extender(extend, base, [TrainingText(words, running_text)], texts.scored[RETENTION], {})
    return texts, count_tokens(config.base, "base", texts), build_arms(extender, config.arms, texts, folder)
