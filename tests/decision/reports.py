"""Run reports with chosen figures, judged by the real gates."""

from tests.golden.stored import stored
from tokext.artifacts import RETENTION, TARGET, RunDetails, RunReport, TokenStudy
from tokext.config.init_embeddings import InitOptions
from tokext.config.pipeline import GatesConfig, PipelineConfig
from tokext.decision.cost import estimate_price
from tokext.decision.gates import bpb_metrics, metric_prefix, model_gates, tokenizer_gates, verdict
from tokext.decision.warnings import DEMO_WARNING
from tokext.formats.facts import RunFacts, TextFacts

STUDY = TokenStudy.model_validate(stored("artifacts/TokenStudy/report.json"))


def report(
    languages=("hindi",), figures=None, gates=None, kept="data/english/news.txt", demo=False, more=(), **details
):
    """A run that saves 70% of each language's tokens, and is 58% worse at it. `more` are further checks."""
    keys = list(languages) if len(languages) > 1 else [TARGET]
    roles = dict.fromkeys(keys, "target") | {RETENTION: "retention"}
    metrics = {"tokens_requested": 4000, "tokens_spliced": 4000, "base_vocab_size": 49152, "final_vocab_size": 53152}
    metrics |= {"retention_lines": 1997, "retention_lines_changed": 0} | bpb_metrics(RETENTION, 1.0, 1.001)
    for key in {TARGET, *keys}:
        own = {"fertility": 1.8, "chars_per_token": 3.0, "token_reduction": 0.7}
        metrics |= {metric_prefix(key) + name: value for name, value in own.items()} | bpb_metrics(key, 1.0, 1.58)
        metrics |= {f"base_{metric_prefix(key)}fertility": 6.0, f"base_{metric_prefix(key)}chars_per_token": 0.9}
    metrics |= figures or {}
    limits = GatesConfig.parse(gates or {})
    sizes = {"docs": 300, "words": 120_000, "scored_docs": 20, "scored_bytes": 26_000}
    sizes |= {"training_docs": 2700, "training_words": 1_900_000, "held_out": True}
    texts = {
        key: TextFacts(name=name.title(), source=(path := f"data/{name}/train.jsonl.gz"), corpus=path, **sizes)
        for key, name in zip(keys, languages, strict=True)
    }
    texts[RETENTION] = TextFacts(name="English", source=kept, scored_docs=20, scored_bytes=2400)
    blocks = {name: {"corpus": {"path": texts[key].corpus}} for key, name in zip(keys, languages, strict=True)}
    config = {"languages": blocks} if len(languages) > 1 else {"language": languages[0], **blocks[languages[0]]}
    config |= {"retention_corpus": {"path": kept}, "extend": {"method": details.get("method", "add")}}
    if details.get("engine") == "calibrated":
        config["init_embeddings"] = {"method": "calibrated", "calibrated": {"retention_corpus": {"hf_dataset": "a/b"}}}
    config = PipelineConfig.parse(config).as_configured()
    facts = RunFacts(measured_at="2026-03-01T04:05:06+00:00", texts=texts, keys=config, may_restrict_script=True)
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
        gates=verdict([*tokenizer_gates(limits, metrics, roles), *model_gates(limits, metrics, roles), *more]),
        warnings=[DEMO_WARNING] * demo,
        texts=roles,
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
