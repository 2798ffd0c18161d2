"""From a base model and a corpus to a measured, registered checkpoint."""

import logging
from typing import Any

from zenml.enums import ExecutionMode

from tokext.config.pipeline import PipelineConfig
from tokext.config.tokenize import TokenizeBlock
from tokext.materializers.sources import pin_source
from tokext.pipelines.runtime.launch import TOKEN_GATES_STEP, TokextPipeline
from tokext.pipelines.runtime.pods import runs_here
from tokext.pipelines.runtime.run_file import refuse_credentials
from tokext.pipelines.training import Extended, wire_training
from tokext.pipelines.wiring import Wiring, extend_keys
from tokext.steps.build import adopt_tokenizer, extend_tokenizer
from tokext.steps.measure import measure_tokens
from tokext.steps.token_files import record_token_files, tokenize_check, tokenize_corpus, tokenize_part
from tokext.steps.tracking import fail_on_gates, gate_and_register, gate_tokens
from tokext.steps.train import training_folder
from tokext.storage.urls import is_url

logger = logging.getLogger(__name__)


@pin_source
def wire(**parameters: Any) -> tuple[Any, Any]:
    """Connect the steps for the config in `parameters`, and return the checkpoint and the report.

    The report comes only once the result has not failed its gates. With `tokenizer_only`, the tokenizer stands in the
    checkpoint's place, and with a `train` block the trained checkpoint does.
    """
    config = PipelineConfig.parse(parameters)
    refuse_credentials(config.as_configured())
    keys, run = config.step_keys(), Wiring(config)
    base, texts = run.base, run.texts

    if run.vocabulary:
        tokenizer, id_remap = adopt_tokenizer(base, run.vocabulary, texts, id="extend_tokenizer")
    else:
        training = run.training_text(run.targets, multiword=config.extend.multiword_budget > 0)
        tokenizer, id_remap = extend_tokenizer(base, *training, texts, extend_keys(keys))
    before = measure_tokens(base, texts, "base", id="evaluate_base")
    after = measure_tokens(base, texts, config.evaluate.label, tokenizer, id="evaluate_tokenizer")
    checks = []
    if config.tokenizer_only or config.gates.on_failure == "stop":
        checks.append(TOKEN_GATES_STEP)
        report = gate_tokens(keys, base, tokenizer, texts, before, after, id=TOKEN_GATES_STEP)
    if config.tokenizer_only:
        return tokenizer, fail_on_gates(report)

    block = config.tokenize
    if config.train and not block:
        block = TokenizeBlock(output_dir=training_folder("tokens"))
    if block:
        tokenize_check(tokenizer, _tokenize_keys(config, block))
        checks.append("tokenize_check")
    checkpoint, verification = run.build_checkpoint(config.init_embeddings, tokenizer, id_remap, after=checks)
    # Scoring is the costly part, so it waits for the steps that may still refuse the run.
    before = run.score(before, None, "score_base", after="verify_checkpoint")
    scored = run.score(after, checkpoint, "score_checkpoint", after="verify_checkpoint")
    report = fail_on_gates(gate_and_register(keys, base, tokenizer, texts, before, scored, checkpoint, verification))
    if not block:
        return checkpoint, report
    files = _write_token_files(config, block, run, tokenizer, report)
    if not config.train:
        return checkpoint, report
    return wire_training(config, run, Extended(tokenizer, checkpoint, files, before, after, scored, report))


def _write_token_files(
    config: PipelineConfig, block: TokenizeBlock, run: Wiring, tokenizer: Any, report: Any
) -> list[Any]:
    """Add the steps that write each target language's token files for the version in `report`, and return those."""
    if not runs_here() and not is_url(block.output_dir):
        message = "`tokenize.output_dir` is not a bucket's URL, so every pod must have %s mounted."
        logger.warning(message, block.output_dir)
    keys, files = _tokenize_keys(config, block), []
    for language, target in zip(config.target_names, run.targets, strict=True):
        inputs, parts = (report, tokenizer, target.source, run.texts, language, keys), []
        if block.parts > 1:
            parts = [f"tokenize_part{target.suffix}_{index}" for index in range(block.parts)]
        for index, step_id in enumerate(parts):
            tokenize_part(*inputs, index, id=step_id)
        files.append(tokenize_corpus(*inputs, id=f"tokenize_corpus{target.suffix}", after=parts))
    record_token_files(report, config.target_names, files)
    return files


def _tokenize_keys(config: PipelineConfig, block: TokenizeBlock) -> dict[str, Any]:
    return block.as_configured() | {"trust_remote_code": config.trust_remote_code}


extend_and_eval = TokextPipeline(name="extend_and_eval", entrypoint=wire, execution_mode=ExecutionMode.FAIL_FAST)
