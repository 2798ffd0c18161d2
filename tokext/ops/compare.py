"""`tokext compare`: measuring two models on the same texts, and saying which to use."""

from tokext.artifacts import TARGET, CompareReport, ModelRef, TextPair
from tokext.config.compare import CompareConfig
from tokext.config.eval_init import PASSAGE_BYTES
from tokext.corpus.given_texts import given_texts
from tokext.corpus.passages import spread_passages
from tokext.decision import compare as comparing
from tokext.decision.behaviour import with_behaviour
from tokext.decision.choice import differences
from tokext.decision.facts import text_facts
from tokext.decision.measure import count_tokens, with_scores
from tokext.decision.tasks import Tasks
from tokext.errors import TokextError
from tokext.formats import write_json
from tokext.formats.comparison import RunFacts
from tokext.inference.loading import check_model
from tokext.measurements import EvalSet, EvalText
from tokext.report import REPORT
from tokext.report.pages import comparison_page
from tokext.storage.hub import pinned_name
from tokext.storage.paths import output_path
from tokext.storage.staging import check_replaceable, staged_folder
from tokext.storage.urls import is_model_uri, redact, redact_values
from tokext.tokenizer.as_written import load_as_written

_KIND = "comparison"


def compare(config: CompareConfig) -> CompareReport:
    """Measure `a` and `b`, and write `report.html` and `comparison.json` to `output_dir`."""
    output = output_path(config.output_dir)
    check_replaceable(output, _KIND)
    names = [pinned_name(config.a), pinned_name(config.b)]
    models = [
        ModelRef(*each, config.trust_remote_code)
        for each in zip(names, (config.revision, config.b_revision), strict=True)
    ]
    texts = _texts(config, names)
    tasks = Tasks(config.tasks, config.task_limit) if config.tasks else None
    counted = [count_tokens(model, label, texts) for model, label in zip(models, "AB", strict=True)]
    # One window for both, since more context alone lowers the loss.
    contexts = [check_model(model, load_as_written(model)).context for model in models]
    window = min(filter(None, [config.eval_init.max_length, *contexts]))
    options, measured = config.eval_init.model_copy(update={"max_length": window}), []
    for own, model in zip(counted, models, strict=True):
        scored = with_scores(own, model, texts, options)
        measured.append(with_behaviour(scored, model, texts, options, config.generation, timed=True, tasks=tasks))
    comparison = comparing.compare(texts, *measured)
    found = differences(comparison)
    report = CompareReport(
        models=[redact(name) for name in names],
        choice=("B" if found[0].is_better else "A") if found else "either",
        differences=found,
        texts={
            key: TextPair(
                tokens=[sum(each.counts[key].tokens) for each in measured],
                bpb=[each.scores[key].bpb for each in measured],
            )
            for key in texts.texts
        },
        comparison=comparison,
        facts=RunFacts(texts=text_facts(texts, measured[0])),
        report_uri=str(output / REPORT),
    )
    with staged_folder(output, _KIND) as folder:
        write_json(folder / "comparison.json", redact_values(report.model_dump(mode="json")))
        (folder / REPORT).write_text(comparison_page(report), encoding="utf-8")
    return report


def _texts(config: CompareConfig, names: list[str]) -> EvalSet:
    """The texts that the config gives, and for the rest those that the second model, or the first, was measured on."""
    texts = given_texts(config, next(filter(is_model_uri, reversed(names)), None), config.language)
    if TARGET not in texts:
        raise TokextError("corpus_source_unset", "there is no text to compare on", "Set `corpus.path`.")
    return EvalSet(texts={key: _sampled(text, config.max_bytes) for key, text in texts.items()})


def _sampled(text: EvalText, max_bytes: int) -> EvalText:
    """The text whole or, if it is too long, passages from as many of its documents as there is room for."""
    if sum(len(document.encode()) for document in text.documents) <= max_bytes:
        return text
    passage_bytes = max(min(PASSAGE_BYTES, max_bytes), 4)
    kept: list[str] = []
    for passage in spread_passages(text.documents, max_bytes, passage_bytes):
        max_bytes -= len(passage.encode())
        if max_bytes < 0 and kept:
            break
        kept.append(passage)
    return text.model_copy(update={"documents": kept})
