"""`--dry-run`: a run's inputs are checked and its needs worked out, but no step starts and no weight is read."""

import os
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from zenml.client import Client

from tokext.artifacts import ModelRef
from tokext.checkpoint.row_plan import extension_ids
from tokext.config.corpus import CorpusConfig
from tokext.config.eval_init import ScoringOptions
from tokext.config.init_embeddings import InitOptions
from tokext.config.pipeline import PipelineConfig
from tokext.config.sweep import SweepConfig
from tokext.config.train import TrainBlock
from tokext.corpus.files import list_corpus, storage_errors
from tokext.corpus.reader import Corpus
from tokext.errors import TokextError, check_all
from tokext.inference.footprint import MemoryNeed, gib
from tokext.inference.placement import choose_placement
from tokext.pipelines.runtime.console import purpose, step_lines
from tokext.pipelines.runtime.launch import TokextPipeline
from tokext.pipelines.runtime.pods import pods, runs_here
from tokext.report.plan import Plan, PlannedFiles, PlannedMemory, PlannedStep, disk_size
from tokext.report.wording import counted
from tokext.stages.eval_init.memory import scoring_memory
from tokext.stages.init_embeddings.calibrated.memory import fit_memory
from tokext.steps.definition import needs_of
from tokext.steps.support.mlflow_store import stack_tracking_uri
from tokext.steps.support.run_inputs import check_base_suits, check_inputs, corpora, with_corpus
from tokext.steps.support.space import require_weights, space_needs
from tokext.storage.disk import Need, free_bytes, require_space
from tokext.storage.hub import local_folder, weight_sizes
from tokext.storage.paths import home
from tokext.storage.urls import redact
from tokext.tokenizer.load import load_tokenizer
from tokext.training.memory import training_memory

# In copies of a 16-bit checkpoint. Outer layers are taken to be a sixth of a model.
_TRAINING_COPIES = {"none": 2, "outer": 3, "all": 13}


def dry_run(pipeline: TokextPipeline, config: PipelineConfig) -> Plan:
    """The plan of a configured pipeline. Faulty inputs raise one error, unless pods might see what we can't."""
    with step_lines(pipeline, pipeline.verbose):
        return _Rehearsal(pipeline, config).plan()


class _Rehearsal:
    def __init__(self, pipeline: TokextPipeline, config: PipelineConfig) -> None:
        self._pipeline, self._config, self._is_local = pipeline, config, runs_here()
        self._inputs: dict[str, str] = {}
        self._ids: dict[str, int] = {}
        self._order: list[str] = []
        self._notes: list[str] = []
        self._problems: list[str] = []

    def plan(self) -> Plan:
        config = self._config
        looks = {key: partial(self._look_at_model, key) for key in ("model_id", "tokenizer") if getattr(config, key)}
        for key, block in corpora(config).items():
            looks[key] = partial(with_corpus, partial(self._look_at_corpus, key), key, block)
        check_all([*(partial(self._check, key, look) for key, look in looks.items()), self._compile])
        steps, wanted = self._pipeline.invocations, pods(config.cluster, self._pipeline.invocations)
        requests = {
            name: {key: str(value) for key in ("gpus", "cpus", "memory", "disk") if (value := getattr(pod, key))}
            for name, pod in wanted.items()
            if not self._is_local
        }
        disk, memory = self._disk(), self._gpu_memory()
        return Plan(
            stack=Client().active_stack_model.name,
            inputs=self._inputs,
            steps=[PlannedStep(name=n, purpose=purpose(steps[n].step), pod=requests.get(n, {})) for n in self._order],
            disk=disk,
            gpu_memory=memory,
            notes=self._notes,
            problems=self._problems,
        )

    def _check(self, key: str, look: Callable[[], None]) -> None:
        try:
            look()
        except TokextError as error:
            if self._is_local:
                raise
            self._inputs[key] = "not checked"
            self._notes.append(f"The run fails unless its pods find more at `{key}` than this machine does: {error}")

    def _compile(self) -> None:
        if self._is_local:
            check_inputs(self._config)
        self._order = self._pipeline.compiled_steps()

    def _look_at_model(self, key: str) -> None:
        config, name = self._config, getattr(self._config, key)
        model = config.base if key == "model_id" else ModelRef(name, None, config.trust_remote_code)
        ids = len(load_tokenizer(model).bpe)
        found = f"{redact(name)}: {ids:,} ids"
        if key == "model_id" and config.reads_weights:
            require_weights(config)
            found += f", {disk_size(weight_sizes(model).total_bytes)} of weights"
        self._inputs[key], self._ids[key] = found, ids
        if key == ("tokenizer" if config.tokenizer else "model_id"):
            check_base_suits(config)

    def _look_at_corpus(self, key: str, block: CorpusConfig) -> None:
        corpus = Corpus(block.model_copy(update={"samples": 1, "num_docs": None, "skip_docs": 0, "diversify": False}))
        if not (block.path or block.streaming):
            self._inputs[key] = f"{corpus.label}: not checked, since that would download it"
            return
        list(corpus)
        size = ""
        if block.path:
            with storage_errors(corpus.label):
                files = list_corpus(block.path, block.glob, block.hf_split).files
                size = f"{counted(len(files), 'file')} of {disk_size(sum(f.fs.size(f.path) or 0 for f in files))}, "
        self._inputs[key] = f"{corpus.label}: {size}first document read"

    def _disk(self) -> list[PlannedFiles]:
        config = self._config
        needs: list[Need] = []
        if "model_id" in self._ids and config.reads_weights:
            is_sweep = isinstance(config, SweepConfig)
            is_elsewhere = is_sweep or not self._is_local or os.getenv("MLFLOW_TRACKING_URI") or stack_tracking_uri()
            engines = config.engines if isinstance(config, SweepConfig) else [config.init_embeddings]
            for number, engine in enumerate(engines):
                own = space_needs(
                    config.base, engine.dtype, builds_here=True, registry_folder=None if is_elsewhere else home()
                )
                needs += own[1:] if number else own  # the base is fetched once
            if config.train and not is_sweep:  # which saves 12 bytes for each weight that trains, twice over
                folder, size, _ = needs[1]
                needs.append((folder, size * _TRAINING_COPIES[config.train.layers], "training and its result"))
        if not self._is_local:
            return self._cluster_disk(needs)
        try:
            require_space(needs)
        except TokextError as error:
            self._problems.append(str(error))
        return [
            PlannedFiles(what=what, folder=str(folder), size_bytes=size, free_bytes=free_bytes(folder))
            for folder, size, what in needs
            if size
        ]

    def _cluster_disk(self, needs: list[Need]) -> list[PlannedFiles]:
        if not needs:
            return []
        store = redact(Client().active_stack.artifact_store.path)
        places = [("the pods' cache", weight_sizes(self._config.base).total_bytes, needs[0][2])]
        places += [(store, size, what) for _, size, what in needs[1:]]
        return [PlannedFiles(what=what, folder=where, size_bytes=size, free_bytes=None) for where, size, what in places]

    def _gpu_memory(self) -> list[PlannedMemory]:
        steps, wanted = self._pipeline.invocations, pods(self._config.cluster, self._pipeline.invocations)
        planned, plan_of = [], cache(self._memory_of)
        for name in self._order:
            keys: dict[str, Any] = steps[name].parameters.get("keys", {})
            if not (needs_of(steps[name].step).gpu(keys) if self._is_local else wanted[name].gpus):
                continue
            options: InitOptions | ScoringOptions | TrainBlock | None = None
            if name.startswith("init_embeddings"):
                options = InitOptions.parse(keys)
            elif name.startswith(("score", "sample")):
                # Their `dtype` was settled for this machine, which may have no GPU.
                options = ScoringOptions.parse(keys | {"dtype": self._config.eval_init.model_dtype})
            elif name.startswith("train_"):
                options = self._config.train
            elif name == "write_replay":  # which takes about what scoring does
                options = ScoringOptions()
            need = plan_of(type(options), options.model_dump_json(exclude_unset=True)) if options else None
            sizes = {"least_bytes": round(need.least), "fastest_bytes": round(need.fastest)} if need else {}
            planned.append(PlannedMemory(step=name, **sizes))
        if planned and self._is_local:
            self._compare_with_gpus(planned)
        return planned

    def _memory_of(self, kind: type[InitOptions | ScoringOptions | TrainBlock], keys: str) -> MemoryNeed | None:
        config, options = self._config, kind.model_validate_json(keys)
        if "model_id" not in self._ids:
            return None
        base = config.base.at(folder) if (folder := local_folder(config.base)) else config.base
        new_tokens = max(config.extension_sizes) if isinstance(config, SweepConfig) else config.extend.extension_size
        if "tokenizer" in self._ids:
            given, ids = local_folder(config.base.at(str(config.tokenizer))), self._ids["tokenizer"]
            new_tokens = max(ids - self._ids["model_id"], len(extension_ids(given, ids)) if given else 0)
        if isinstance(options, ScoringOptions):
            return scoring_memory(base, options, new_tokens)
        if isinstance(options, TrainBlock):
            return training_memory(base, options, new_tokens)
        return fit_memory(base, options, new_tokens) if options.method == "calibrated" else None

    def _compare_with_gpus(self, planned: list[PlannedMemory]) -> None:
        free = choose_placement().memory()
        if not free:
            self._notes.append("This machine has no CUDA GPU, so those steps would run without one.")
            return
        self._notes.append(f"The GPUs here have {' + '.join(map(gib, free.values()))} free.")
        self._problems += [
            f"The step {each.step} needs {gib(each.least_bytes)} of GPU memory, which is more than is free."
            for each in planned
            if each.least_bytes and each.least_bytes > sum(free.values())
        ]
