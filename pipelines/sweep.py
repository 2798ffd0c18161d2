"""From a base and a corpus to a recommended method, budget and engine."""

from pathlib import Path
from typing import Any

from zenml.enums import ExecutionMode
from zenml.models import PipelineRunResponse

from tokext.config.sweep import Arm, SweepConfig
from tokext.materializers.sources import pin_source
from tokext.pipelines.runtime.launch import TokextPipeline
from tokext.pipelines.runtime.run_file import refuse_credentials
from tokext.pipelines.wiring import Target, Wiring, extend_keys
from tokext.report.output import write_output
from tokext.steps.measure import measure_tokens
from tokext.steps.sweep import build_arms, choose_arm, conclude_sweep
from tokext.sweep.artifacts import SweepReport


@pin_source
def wire(**parameters: Any) -> None:
    """Connect the steps of a sweep for the config in `parameters`. Those that a run has too keep their ids' stems."""
    config = SweepConfig.parse(parameters)
    refuse_credentials(config.as_configured())
    keys, run = config.step_keys(), Wiring(config)
    base, texts = run.base, run.texts

    folders: list[Any] = []
    built: list[Any] = []
    for size in dict.fromkeys(arm.corpus_size for arm in config.arms):
        arms = [arm for arm in config.arms if arm.corpus_size == size]
        targets = _count_capped(config, run, size) if size else run.targets
        training = run.training_text(targets, multiword=any(arm.multiword_fraction for arm in arms))
        for group in _sharing_a_training(arms):
            extend, members = extend_keys(config.run_keys(group[0])), [arm.model_dump() for arm in group]
            outputs = build_arms(base, *training, texts, extend, members, id=f"build_arms_{len(built)}")
            folders.append(outputs[0])
            built.append(outputs[1])
    before = measure_tokens(base, texts, "base", id="measure_base")
    choice, tokenizer, id_remap, counted = choose_arm(keys, texts, before, built, folders)

    scored, verifications = [], []
    for index, engine in enumerate(config.engines):
        checkpoint, verification = run.build_checkpoint(engine, tokenizer, id_remap, f"_{index}")
        verifications.append(verification)
        scored.append(run.score(counted, checkpoint, f"score_checkpoint_{index}", after=f"verify_checkpoint_{index}"))
    if config.engines:
        before = run.score(before, None, "score_base", after="verify_checkpoint_0")
    conclude_sweep(keys, base, texts, before, built, choice, scored, verifications)


def _count_capped(config: SweepConfig, run: Wiring, size: int) -> list[Target]:
    """What a part of a corpus holds out includes all of the evaluation text that it has, so none is trained on."""
    capped = []
    for target, whole in zip(config.targets, run.targets, strict=True):
        suffix, keys = f"{whole.suffix}_{size}", target.corpus.as_configured() | {"samples": size, "num_docs": None}
        source = run.pin("corpus", keys, f"cap_corpus{suffix}")
        capped.append(run.count(target.language, source, whole.given_text, suffix))
    return capped


def _sharing_a_training(arms: list[Arm]) -> list[list[Arm]]:
    """`add` and `expand` continue from the base's vocabulary, and `replace` from a pruned one.

    An arm that learns nothing keeps the base's pattern, and so stands apart too.
    """
    groups: dict[tuple[bool, bool], list[Arm]] = {}
    for arm in arms:
        groups.setdefault((arm.method == "replace", arm.extension_size > 0), []).append(arm)
    return list(groups.values())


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
