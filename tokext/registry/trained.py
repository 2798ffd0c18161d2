"""`tokext register`: taking a trained checkpoint back as a version, with the evidence of what the training did."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion

from tokext.artifacts import RETENTION, TARGET, BpbResult, Checkpoint, CheckReport, Documents, ModelRef, Role
from tokext.config.eval_init import PASSAGE_BYTES, ScoringOptions
from tokext.config.versions import RegisterConfig
from tokext.decision.facts import trained_facts
from tokext.decision.gates import is_too_little, metric_prefix, trained_gates, undecided_on, verdict
from tokext.errors import TokextError
from tokext.registry import runs
from tokext.registry.lineage import descent_tags
from tokext.registry.listing import languages_of
from tokext.registry.model_source import CachedVersion
from tokext.registry.promotion import set_alias
from tokext.registry.standing import failure_tag, record_gates
from tokext.registry.texts import store_retention_texts, store_texts
from tokext.registry.trained_folder import assemble, check_tokenizer
from tokext.registry.trained_texts import TrainedTexts, gather_texts
from tokext.registry.versions import (
    BASE_TAG,
    LANGUAGES_TAG,
    MODEL_URI_TAG,
    ORIGIN_REVISION_TAG,
    ORIGIN_TAG,
    TRAINED_TAG,
    describe,
    pinned_uri,
    register,
    run_data,
    shown_uri,
)
from tokext.report import REPORT
from tokext.report.pages import trained_page
from tokext.report.versions import TrainedReport, trained_description
from tokext.stages.eval_init import score_model
from tokext.stages.evaluate import measure_fertility
from tokext.storage.digests import folder_digest
from tokext.storage.paths import expand_home
from tokext.storage.side_files import side_names
from tokext.storage.weight_files import is_weight_file
from tokext.tokenizer.as_written import load_as_written
from tokext.tokenizer.digest import read_bpe


def register_trained(client: MlflowClient, config: RegisterConfig) -> TrainedReport:
    """Check, score and gate a trained checkpoint, and only then register it. It gets its alias if it passes."""
    source = expand_home(config.path).resolve()
    if not source.is_dir():
        raise TokextError("missing_folder", f"{config.path} is not a folder", "Give the folder that the trainer saved.")
    cached, trained = CachedVersion(client, config.parent), ModelRef(str(source), None, config.trust_remote_code)
    has_side_weights = any(map(is_weight_file, side_names(cached.sizes)))
    parent, files, warnings = cached.version, cached.fetch(weights=has_side_weights), []
    bpe, lineage, parent_keys = read_bpe(files), descent_tags(parent), run_data(client, parent).params
    texts = gather_texts(client, config, parent, Checkpoint(files).summary["language"], bpe)
    if not texts.languages:
        warnings.append(f"{cached.uri} has no stored evaluation text. Set eval_corpus.path to score its language.")
    has_tokenizer = check_tokenizer(trained, bpe, [each for text in texts.documents.values() for each in text])
    if not has_tokenizer:
        warnings.append(f"{source.name} holds no tokenizer, so nothing shows that it was trained with the parent's.")
    options = _scoring_options(config.eval_init, parent_keys)
    documents = {name: Documents(text, {"path": name}) for name, text in texts.documents.items()}

    def score(label: str, model: ModelRef) -> dict[str, BpbResult]:
        return {name: report.results[label] for name, report in score_model(model, label, documents, options).items()}

    with tempfile.TemporaryDirectory(prefix="tokext-") as scratch:
        assemble(trained, files, lineage[ORIGIN_TAG], folder := Path(scratch))
        rows = Checkpoint(folder).summary["padded_vocab_size"]
        if not has_tokenizer and rows not in (len(bpe), Checkpoint(files).summary["padded_vocab_size"]):
            raise _unproven(source, f"its {rows:,} rows are not the parent's")
        digest, scores = folder_digest(folder), {"trained": score("trained", trained.at(folder))}
        scores = {"parent": score("parent", trained.at(cached.fetch(weights=True))), **scores}
        base, saved = _original_base(config, lineage), {}
        try:
            scores = {"base": score("base", base), **scores}
            saved = _tokens_saved(base, trained.at(folder), documents)
        except TokextError as error:
            if config.base_model or error.name not in ("model_not_found", "hub_unavailable"):
                raise
            warnings.append(f"The original base was not scored: {error.cause}. Set base_model to where it is now.")
        bpb = {name: {model: results[name].bpb for model, results in scores.items()} for name in documents}
        targets = [name for name, role in texts.roles.items() if role == "target"]
        for name in targets:
            if bpb[name]["trained"] >= bpb[name]["parent"]:
                if not has_tokenizer and name == targets[0]:
                    raise _unproven(source, f"it is no better than the parent on {name}")
                warnings.append(f"It is no better than its parent on {name}. Check the parent, and the token files.")
        gates = _judge(config, texts, bpb, [options.max_docs, int(parent_keys.get("holdout.max_docs", 0))])
        lineage |= {BASE_TAG: cached.uri, TRAINED_TAG: "true", LANGUAGES_TAG: ",".join(languages_of(client, parent))}
        keys = config.model_dump() | {"path": str(source), "eval_init": options.model_dump(), **_retention_keys(texts)}
        with runs.run_beside(client, parent, f"register-{source.name}", keys) as run_id:
            client.set_tag(run_id, runs.PROCESS_TAG, runs.this_process())  # by which `clean` knows if it was killed
            tags = lineage | failure_tag(gates)
            version, is_new = register(client, parent.name, run_id, digest, lambda: folder, tags)
            if texts.languages:
                store_texts(client, version, texts.languages)
            store_retention_texts(client, version, texts.retention)
            report = TrainedReport(
                model_uri=pinned_uri(version),
                parent=cached.uri,
                alias=config.alias if gates.passed else None,
                new_version=is_new,
                bpb=bpb,
                token_reduction=saved,
                warnings=sorted(warnings),
                mlflow_run_id=run_id,
                report_uri=shown_uri(f"{client.get_run(run_id).info.artifact_uri}/{REPORT}"),
                lineage=lineage,
                facts=trained_facts(texts.sources(cached.uri), scores["trained"]),
                texts=texts.roles,
                gates=gates,
            )
            _log(client, version, report, len(bpe))
            record_gates(client, version, gates)
            if gates.passed:
                set_alias(client, parent.name, config.alias, version.version)
            elif config.alias in client.get_model_version(parent.name, version.version).aliases:
                client.delete_registered_model_alias(parent.name, config.alias)
    if not gates.passed:
        client.set_terminated(run_id, "FAILED")
    return report


def _judge(
    config: RegisterConfig, texts: TrainedTexts, bpb: Mapping[str, Mapping[str, float]], caps: list[int]
) -> CheckReport:
    """The gates on the trained model's scores. `caps` are the limits on documents that hold for every text."""
    ratios = {name: scores["trained"] / scores["base"] for name, scores in bpb.items() if "base" in scores}
    roles: dict[str, Role] = texts.roles if texts.languages else {TARGET: "target", **texts.roles}
    short = []
    for name, documents in texts.documents.items():
        own_caps = [texts.corpora[name].doc_cap()] if name in texts.corpora else []
        if is_too_little(documents, [*caps, *own_caps]):
            short.append(name)
    return verdict(undecided_on(short, trained_gates(config.gates, ratios, roles)))


def _tokens_saved(base: ModelRef, trained: ModelRef, texts: Mapping[str, Documents]) -> dict[str, float]:
    """The share of the base's tokens that is saved on each text, whole, as a pipeline run measures it."""
    tokenizers, saved = [load_as_written(base), load_as_written(trained)], {}
    for name, text in texts.items():
        before, after = (measure_fertility(each, text, name="", label="").totals.tokens for each in tokenizers)
        saved[name] = 1 - after / before
    return saved


def _retention_keys(texts: TrainedTexts) -> dict[str, Any]:
    """The corpora that the retention texts came from, under the keys that a pipeline run logs them by."""
    blocks = {name: corpus.model_dump() for name, corpus in texts.corpora.items() if name in texts.retention}
    return {"retention_corpus": blocks.pop(RETENTION, None), "retention_corpora": blocks}


def _unproven(source: Path, sign: str) -> TokextError:
    remedy = "Check `parent`. If it is right, copy the tokenizer that the job trained with into the folder."
    return TokextError("wrong_parent", f"{source} holds no tokenizer, and {sign}", remedy)


def _scoring_options(given: ScoringOptions, parameters: Mapping[str, str]) -> ScoringOptions:
    """Unset keys follow the parent's run, so that the figures compare with its report."""
    keys = ("max_docs", "passage_bytes", "max_length", "stride")
    inherited = {key: value for key in keys if (value := parameters.get(f"eval_init.{key}", "None")) != "None"}
    options = ScoringOptions.parse(inherited | given.as_configured())
    if options.passage_bytes is None:
        return options.model_copy(update={"passage_bytes": min(PASSAGE_BYTES, options.max_length)})
    return options


def _original_base(config: RegisterConfig, lineage: Mapping[str, str]) -> ModelRef:
    if config.base_model:
        return ModelRef(config.base_model, None, config.trust_remote_code)
    revision = lineage[ORIGIN_REVISION_TAG]  # a folder's is a digest, which no loader takes
    return ModelRef(lineage[ORIGIN_TAG], None if ":" in revision else revision or None, config.trust_remote_code)


def _log(client: MlflowClient, version: ModelVersion, report: TrainedReport, vocab_size: int) -> None:
    """Log the figures under the names that a pipeline run gives them, and the report."""
    run_id, first = report.mlflow_run_id, next(iter(report.bpb))
    bpb, saved = dict(report.bpb), dict(report.token_reduction)
    if report.texts[first] == "target":
        bpb[TARGET] = bpb[first]
        saved |= {TARGET: saved[first]} if saved else {}
    metrics = {f"{model}_{text}_bpb".removeprefix("trained_"): bpb[text][model] for text in bpb for model in bpb[text]}
    metrics |= {f"{metric_prefix(text)}token_reduction": share for text, share in saved.items()}
    metrics["gates_passed"] = report.gates.passed
    tags = {**report.lineage, MODEL_URI_TAG: report.model_uri}
    runs.log_results(client, run_id, metrics | {"final_vocab_size": vocab_size}, tags)
    runs.log_report(client, run_id, "trained", report.model_dump())
    client.log_text(run_id, trained_page(report), REPORT)
    runs.set_description(client, run_id, trained_description(report))
    describe(client, version, trained_description(report))
