"""From a base and a corpus to a recommended method, budget and engine."""

from functools import partial
from pathlib import Path
from typing import Any

from zenml.enums import ExecutionMode
from zenml.models import PipelineRunResponse

from tokext.config.sweep import Arm, SweepConfig
from tokext.materializers.sources import pin_source
from tokext.pipelines.runtime.inputs import check_inputs
from tokext.pipelines.runtime.launch import TokextPipeline
from tokext.pipelines.wiring import (
    Counted,
    build_checkpoint,
    count,
    count_targets,
    extend_keys,
    other_texts,
    scoring_inputs,
    training_inputs,
)
from tokext.report.output import write_output
from tokext.steps.arms import build_arms, cap_corpus, choose_arm, measure_base, score_blocks
from tokext.steps.inputs import read_documents
from tokext.steps.sweep_tracking import conclude_sweep, open_sweep, pin_engine, read_other_corpus
from tokext.sweep.artifacts import SweepReport


@pin_source
def wire(**parameters: Any) -> None:
    """Connect the steps of a sweep for the config in `parameters`."""
    config = SweepConfig.parse(parameters)
    check_inputs(config)
    keys = {key: value for key, value in config.as_configured().items() if key not in ("cluster", "output_dir")}

    base, corpus, retention_source, eval_source, probe_source = open_sweep(keys)
    retention_text = read_documents(retention_source, id="read_retention_corpus")
    counted_texts = [
        read_other_corpus(block.as_configured(), id=f"read_other_corpus_{index}", after="open_sweep")
        for index, block in enumerate(config.other_corpora.values())
    ]
    targets = count_targets(config, corpus, eval_source, "open_sweep")
    eval_text, others = targets[0].eval_text, other_texts(config, base, targets, None, "open_sweep")
    texts = [eval_text, retention_text, *counted_texts], list(config.other_corpora)

    built: list[Any] = []
    for size in dict.fromkeys(arm.corpus_size for arm in config.arms):
        arms = [arm for arm in config.arms if arm.corpus_size == size]
        sized = _count_capped(config, targets, size) if size else targets
        counts, inputs = training_inputs(config, sized, multiword=any(arm.multiword_fraction for arm in arms))
        for group in _sharing_a_training(arms):
            extend, members = extend_keys(config.run_keys(group[0])), [arm.model_dump() for arm in group]
            step_id = f"build_arms_{len(built)}"
            built.append(build_arms(base, counts, *texts, extend, members, **inputs, others=others, id=step_id))
    folders, measurements = map(list, zip(*built, strict=True))

    base_measurement = measure_base(base, *texts, others)
    choice, tokenizer = choose_arm(keys, base_measurement, measurements, folders)
    engines = _try_engines(config, base, tokenizer, probe_source, (eval_text, retention_text), others)
    conclude_sweep(keys, base, corpus, base_measurement, measurements, choice, *engines)


def _count_capped(config: SweepConfig, targets: list[Counted], size: int) -> list[Counted]:
    """What a part of a corpus holds out includes all of the evaluation text that it has, so none is trained on."""
    capped = []
    for target, whole in zip(config.targets, targets, strict=True):
        suffix = f"{whole.suffix}_{size}"
        source = cap_corpus(whole.source, size, id=f"cap_corpus{suffix}")
        capped.append(count(config, target.language, source, whole.given_text, suffix))
    return capped


def _sharing_a_training(arms: list[Arm]) -> list[list[Arm]]:
    """`add` and `expand` continue from the base's vocabulary, and `replace` from a pruned one."""
    groups = ([arm for arm in arms if (arm.method == "replace") == prunes] for prunes in (False, True))
    return [group for group in groups if group]


def _try_engines(
    config: SweepConfig, base: Any, tokenizer: Any, probe_source: Any, texts: tuple[Any, Any], others: Any
) -> tuple[list[Any], list[Any]]:
    """The verifications, and the scores. The steps have the ids of a single run's, and so get the same pods."""
    if not config.engines:
        return [], []
    score = partial(score_blocks, base, *texts, *scoring_inputs(config, probe_source, texts, others), others=others)
    language = config.language, config.extend.as_configured()
    verifications, scores = [], []
    for index, engine in enumerate(config.engines):
        inputs = pin_engine(engine.as_configured(), *language, id=f"pin_engine_{index}", after="open_sweep")
        checkpoint, verification = build_checkpoint(engine, base, tokenizer, inputs, texts, others, f"_{index}")
        verifications.append(verification)
        scores.append(score(checkpoint, id=f"score_checkpoint_{index}", after=f"verify_checkpoint_{index}"))
    return verifications, [score(id="score_base", after="verify_checkpoint_0"), *scores]


def export(config: SweepConfig, run: PipelineRunResponse) -> tuple[SweepReport, Path]:
    """Write a finished sweep's files to `output_dir`, and return its report and that folder.

    No step can do so, since on a cluster the folder is on another machine.
    """
    report: SweepReport = run.steps["conclude_sweep"].output.load()
    steps = [step for name, step in run.steps.items() if name.startswith("build_arms")]
    return report, write_output(config, report, (step.regular_outputs["tokenizers"].load() for step in steps))


class SweepPipeline(TokextPipeline):
    """A pipeline whose parameters are a sweep's keys."""

    config_type = SweepConfig


sweep = SweepPipeline(name="sweep", entrypoint=wire, execution_mode=ExecutionMode.FAIL_FAST)
