"""Run reports with chosen figures, judged by the real gates."""

from tests.decision.measurements import eval_set, pair
from tests.golden.stored import stored
from tokext.artifacts import RETENTION, TARGET, RunDetails, RunReport, TokenStudy
from tokext.config.init_embeddings import InitOptions
from tokext.config.pipeline import GatesConfig, PipelineConfig
from tokext.decision.compare import compare, flat_metrics, reduction_name
from tokext.decision.facts import warnings_of
from tokext.decision.gates import gate_report, model_gates, token_gates
from tokext.decision.measure import estimate_price
from tokext.formats.comparison import RunFacts, TextFacts

STUDY = TokenStudy.model_validate(stored("artifacts/TokenStudy/report.json"))


def report(
    languages=("hindi",),
    figures=None,
    gates=None,
    kept="data/english/news.txt",
    demo=False,
    more=(),
    facts=None,
    last_doubling_gain=None,
    **details,
):
    """A run that saves 70% of each language's tokens, and is 58% worse at it. `more` are further checks."""
    keys = list(languages) if len(languages) > 1 else [TARGET]
    figures, evaluated = figures or {}, eval_set(dict(zip(keys, languages, strict=True)))
    saved = {key: figures.get(reduction_name(key), 0.7) for key in keys}
    ratios = {key: figures.get(f"{key}_bpb_ratio", 1.001 if key == RETENTION else 1.58) for key in evaluated.texts}
    comparison = compare(evaluated, *pair(evaluated, saved, ratios))
    metrics = {"tokens_requested": 4000, "tokens_spliced": 4000, "base_vocab_size": 49152, "final_vocab_size": 53152}
    metrics |= {"retention_lines": 1997, "retention_lines_changed": 0} | flat_metrics(comparison) | figures
    limits = GatesConfig.parse(gates or {})
    sizes = {"docs": 300, "words": 120_000, "scored_docs": 20, "scored_bytes": 26_000}
    sizes |= {"training_docs": 2700, "training_words": 1_900_000, "held_out": True}
    sizes["last_doubling_gain"] = last_doubling_gain
    texts = {
        key: TextFacts(name=name.title(), source=(path := f"data/{name}/train.jsonl.gz"), corpus=path, **sizes)
        for key, name in zip(keys, languages, strict=True)
    }
    texts[RETENTION] = TextFacts(name="English", source=kept, docs=20, words=400, scored_docs=20, scored_bytes=2400)
    blocks = {name: {"corpus": {"path": texts[key].corpus}} for key, name in zip(keys, languages, strict=True)}
    config = {"languages": blocks} if len(languages) > 1 else {"language": languages[0], **blocks[languages[0]]}
    config |= {"retention_corpus": {"path": kept}, "extend": {"method": details.get("method", "add")}}
    if details.get("engine") == "calibrated":
        config["init_embeddings"] = {"method": "calibrated", "calibrated": {"retention_corpus": {"hf_dataset": "a/b"}}}
    config = PipelineConfig.parse(config).as_configured()
    known = {"measured_at": "2026-03-01T04:05:06+00:00", "may_restrict_script": True, "is_demo": demo}
    facts = RunFacts(texts=texts, keys=config, **known, **(facts or {}))
    return RunReport(
        model_name=f"HuggingFaceTB-SmolLM2-135M-{'-'.join(languages)}",
        version="3",
        new_version=True,
        aliases=["candidate"],
        checkpoint_uri="/models/3",
        tracking_uri="sqlite:///mlflow.db",
        mlflow_run_id="0" * 32,
        headline_metric="fertility",
        metrics=metrics,
        gates=gate_report([*token_gates(limits, metrics, comparison), *model_gates(limits, comparison), *more]),
        warnings=warnings_of(facts),
        texts=comparison.roles,
        comparison=comparison,
        details=RunDetails(
            **{
                "model_id": "HuggingFaceTB/SmolLM2-135M",
                "language": ", ".join(languages),
                "method": "add",
                "engine": "subword",
                "study": STUDY,
                "price": estimate_price(STUDY.model_size, 540, 0.7, InitOptions()),
                "verification": None,
                "lineage": {"corpus.digest": "ab" * 32},
                "facts": facts,
                **details,
            }
        ),
    )
