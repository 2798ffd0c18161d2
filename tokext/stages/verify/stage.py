"""The stage: open what can be opened, and run every check that has something to look at."""

import logging
from pathlib import Path

from tokext.artifacts import Check, CheckReport, Documents, ModelRef
from tokext.checkpoint.companions import fetch_companions
from tokext.checkpoint.configs import CONFIG
from tokext.checkpoint.model import StoredModel, open_model
from tokext.config.corpus import SCORING_DOC_CAP
from tokext.config.verify import VerifyConfig
from tokext.corpus.reader import Corpus
from tokext.errors import TokextError
from tokext.formats import read_json
from tokext.stages.verify import encoding, model_files, settings, vocabulary, weights
from tokext.stages.verify.findings import Finding, attempt, failed, passed, run_checks, skipped
from tokext.stages.verify.model_pair import ModelPair, holds_weights, is_checkpoint
from tokext.stages.verify.tokenizer_pair import TokenizerPair
from tokext.storage.hub import fetch_model
from tokext.storage.paths import expand_home
from tokext.storage.staging import check_report_path, write_report
from tokext.storage.urls import is_model_uri
from tokext.tokenizer.comparison import lines_of
from tokext.tokenizer.load import TOKENIZER_JSON, LoadedTokenizer, load_tokenizer

logger = logging.getLogger(__name__)

_OF_FILE = (vocabulary.ids_dense, vocabulary.merges_resolve)
_OF_LOADED = (settings.settings_kept, settings.tokenizer_class, settings.chat_template)
_OF_BPE = (
    vocabulary.base_ids,
    vocabulary.id_remap,
    vocabulary.stored_ids,
    settings.special_tokens,
    vocabulary.merge_order,
    vocabulary.survivors_emittable,
    vocabulary.new_tokens_have_merges,
    vocabulary.rank_dead_tokens,
    vocabulary.byte_escapes,
    encoding.required_tokens,
    encoding.split_pattern,
    encoding.new_tokens_fit_pattern,
    encoding.loader_agreement,
    encoding.kept_beside_config,
    encoding.round_trip,
    vocabulary.vocabulary_files,
    encoding.retention_ids,
)
_OF_MODEL = (
    weights.rows_cover_tokens,
    weights.rows_divisible,
    model_files.config_sizes,
    model_files.config_ids,
    model_files.reserved_ids,
    weights.tied_embeddings,
    weights.vocabulary_tensors,
    weights.surviving_rows,
    weights.other_tensors,
    weights.new_rows,
    weights.padding_rows,
    model_files.generation_settings,
    model_files.side_modules,
    model_files.stale_exports,
)
# These skip in a whole audit too, where there are no such rows, ids or files to look at.
_MAY_SKIP = (
    weights.new_rows,
    weights.padding_rows,
    model_files.reserved_ids,
    model_files.generation_settings,
    model_files.side_modules,
    model_files.stale_exports,
)


def verify(config: VerifyConfig) -> CheckReport:
    """Audit `path` against `base`. A fault in `path` is a failed check, not an error."""
    _folder(config.path)
    check_report_path(config.output, "checks")
    corpus = Corpus(config.retention_corpus, SCORING_DOC_CAP)
    report = audit(config, Documents(list(corpus), config.retention_corpus.as_configured()))
    if config.output is not None:
        write_report(config.output, report.model_dump())
    return report


def audit(config: VerifyConfig, retention: Documents) -> CheckReport:
    """`verify` on retention text that is already read. It writes nothing."""
    folder = _folder(config.path)
    base = load_tokenizer(config.model_ref(config.base))
    logger.info("Checking %s against a base of %s ids.", folder, f"{len(base.bpe):,}")
    checks, tokenizers = _audit_tokenizer(config, folder, base, lines_of(retention.texts))
    checks += _audit_checkpoint(config, folder, tokenizers)
    return CheckReport(subject=config.path, passed=all(check.status != "fail" for check in checks), checks=checks)


def require_weight_checks(report: CheckReport) -> None:
    """Raise `weights_not_verified` unless the audit compared the weights with the base's: `passed` ignores skips."""
    found = {check.name: check for check in report.checks}
    for name in (check.__name__ for check in _OF_MODEL if check not in _MAY_SKIP):
        if name not in found or found[name].status == "skip":
            reason = found[name].detail if name in found else "the report doesn't list it"
            raise TokextError(
                "weights_not_verified",
                f"the check `{name}` didn't run on {report.subject} ({reason})",
                "Check that the base and the checkpoint both hold their weights.",
            )


def _folder(path: str) -> Path:
    folder = fetch_model(ModelRef(path)) if is_model_uri(path) else expand_home(path)
    if not folder.is_dir():
        raise TokextError("missing_folder", f"{path} is not a folder", "Give a tokenizer's or a checkpoint's folder.")
    return folder


def _audit_tokenizer(
    config: VerifyConfig, folder: Path, base: LoadedTokenizer, lines: list[str]
) -> tuple[list[Check], TokenizerPair | Finding]:
    """The tokenizer's checks, and the pair for the weight checks or the reason for skipping those."""
    unusable = skipped("the tokenizer doesn't load")
    has_file = (folder / TOKENIZER_JSON).exists()
    spec = attempt(lambda: read_json(folder / TOKENIZER_JSON)) if has_file else None
    if isinstance(spec, Finding):
        return [spec.named("tokenizer_loads"), *run_checks((*_OF_FILE, *_OF_LOADED, *_OF_BPE), unusable)], unusable
    of_file = run_checks(_OF_FILE, spec if has_file else skipped(f"there is no {TOKENIZER_JSON}"))

    loaded = attempt(lambda: load_tokenizer(config.model_ref(config.base).at(folder)))
    if isinstance(loaded, Finding):
        return [loaded.named("tokenizer_loads"), *of_file, *run_checks((*_OF_LOADED, *_OF_BPE), unusable)], unusable
    pair = TokenizerPair(config, folder, base, loaded, spec, lines)
    loads = attempt(lambda: encoding.tokenizer_loads(pair))
    usable = pair if loads.status == "pass" else unusable
    checks = [loads.named("tokenizer_loads"), *of_file, *run_checks(_OF_LOADED, pair), *run_checks(_OF_BPE, usable)]
    return checks, usable


def _audit_checkpoint(config: VerifyConfig, folder: Path, tokenizers: TokenizerPair | Finding) -> list[Check]:
    def report(plain: Finding, loads: Finding, subject: ModelPair | Finding) -> list[Check]:
        return [plain.named("plain_weights"), loads.named("checkpoint_loads"), *run_checks(_OF_MODEL, subject)]

    if not is_checkpoint(folder):
        absent = skipped(f"there is a {CONFIG}, but no weights" if (folder / CONFIG).exists() else "not a checkpoint")
        return report(absent, absent, absent)
    unusable = skipped("the checkpoint doesn't load")
    model = attempt(lambda: _open_plain(folder, config.trust_remote_code))
    if isinstance(model, Finding):
        return report(unusable, model, unusable)
    if isinstance(model, TokextError):
        not_plain = skipped("the weights are not plain")
        return report(failed(model.cause), not_plain, not_plain)
    plain = passed("only the body is quantized" if model.quantization else "not quantized, and not an adapter")
    loads = passed(f"{len(model.weights.tensors):,} tensors")
    if isinstance(tokenizers, Finding):
        return report(plain, loads, tokenizers)
    base_folder = fetch_model(config.model_ref(config.base))
    if not holds_weights(base_folder):
        return report(plain, loads, ModelPair(tokenizers, None, model, None))
    companions = fetch_companions(tokenizers.base_ref)  # first, since the configs of modules are among them
    base = open_model(base_folder, config.trust_remote_code)
    fault = weights.quantization_change(base, model)
    if fault:
        return report(failed(fault), loads, skipped("the weights are not quantized as the base's are"))
    return report(plain, loads, ModelPair(tokenizers, base, model, companions))


def _open_plain(folder: Path, trust_remote_code: bool) -> StoredModel | TokextError:
    """The model, or the refusal of an adapter or of quantized embeddings."""
    try:
        return open_model(folder, trust_remote_code)
    except TokextError as error:
        if error.name not in ("quantized_model", "adapter_model"):
            raise
        return error
