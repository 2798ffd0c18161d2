"""The texts on which a command tests a finished model."""

from tokext.artifacts import RETENTION, TARGET, Role
from tokext.config.compare import GivesTexts
from tokext.config.corpus import SCORING_DOC_CAP, CorpusConfig
from tokext.corpus.reader import Corpus
from tokext.measurements import EvalText
from tokext.storage.hub import open_version


def given_texts(config: GivesTexts, uri: str | None, language: str | None = None) -> dict[str, EvalText]:
    """The texts that the config gives, and for the rest those that the version `uri` was measured on.

    The target text comes first, if there is one. Without any other, the text to keep is the bundled sample.
    """
    texts: dict[str, EvalText] = {}
    if uri:
        with open_version(uri) as version:
            texts = version.evaluation_texts()
    given = {TARGET: config.corpus, RETENTION: config.retention_corpus, **config.retention_corpora}
    if RETENTION not in texts and not config.retention_corpus:
        given[RETENTION] = CorpusConfig(path="sample:retention")
    for key, corpus in given.items():
        if corpus:
            role: Role = "target" if key == TARGET else "retention"
            name = language or "the target text" if key == TARGET else key
            documents = Corpus(corpus, SCORING_DOC_CAP).read_spread()
            texts[key] = EvalText(documents=documents, role=role, language=name, source=corpus.as_configured())
    return dict(sorted(texts.items(), key=lambda entry: entry[0] != TARGET))
