"""Keys of `tokext sweep`: those of the pipeline, and the lists of what to compare."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from tokext.config.base import Config
from tokext.config.corpus import TRAINING_DOC_CAP, CorpusConfig
from tokext.config.extend import Budget, ExtendOptions, VocabSize
from tokext.config.init_embeddings import InitOptions
from tokext.config.pipeline import EvaluationCorpus, PipelineConfig, calibrating_on, check_text_names, runs_the_demo
from tokext.errors import TokextError
from tokext.formats import flatten
from tokext.storage.urls import redact

Method = Literal["add", "replace", "expand"]
METHODS: tuple[Method, ...] = ("add", "replace", "expand")
"""From the least to the most that they ask of the model's users."""

_AXES = {
    "methods": "method",
    "extension_sizes": "extension_size",
    "multiword_fractions": "multiword_fraction",
    "vocab_sizes": "vocab_size",
}
_DEMO_SIZES = [100, 200, 400]


class Arm(Config):
    """One tokenizer that a sweep builds: a method, a budget, a multiword share, a final size and a corpus size."""

    method: Method
    extension_size: int
    multiword_fraction: float = 0
    vocab_size: VocabSize | None = None
    corpus_size: int | None = None

    @property
    def family(self) -> str:
        """The arm's name without its budget, which the arms on one budget curve share."""
        multiword = f"-multiword{self.multiword_fraction}" if self.multiword_fraction else ""
        return self.method + multiword + (f"-size_{self.vocab_size}" if self.vocab_size else "")

    @property
    def name(self) -> str:
        """The arm's name in reports and folders, such as `add-30000`."""
        return f"{self.family}-{self.extension_size}" + (f"-docs{self.corpus_size}" if self.corpus_size else "")

    @property
    def extend_keys(self) -> dict[str, Any]:
        """The keys of `extend` that this arm sets."""
        return self.model_dump(exclude={"corpus_size"}, exclude_none=True)


class SweepConfig(PipelineConfig):
    """The keys of `tokext sweep`: the pipeline's, and the lists of options to compare."""

    methods: list[Method] = Field(
        list(METHODS), min_length=1, description="The methods. Unset: `extend.method`, if set."
    )
    vocab_sizes: list[VocabSize] = Field([], description="For `add` and `replace`. Unset: `extend.vocab_size`.")
    extension_sizes: list[Budget] = Field(
        [15_000, 30_000, 45_000], min_length=1, description="The budgets. Unset: `extend.extension_size`, if set."
    )
    multiword_fractions: list[Annotated[float, Field(ge=0, lt=1)]] = Field(
        [0], min_length=1, description="For `add` and `replace`. Unset: `extend.multiword_fraction`."
    )
    corpus_sizes: list[PositiveInt] = Field([], description="Smaller values of `corpus.samples`, to see saturation.")
    engines: list[InitOptions] = Field(
        [],
        description="Each is a method's name, or keys that beat those of `init_embeddings`. Unset: no weights load.",
    )
    other_corpora: dict[str, CorpusConfig] = Field(
        {}, description="By name, a corpus block for each further language whose tokens are counted."
    )
    min_budget_gain: float = Field(
        0.02, ge=0, description="The share of tokens that each further 10,000 ids must save."
    )
    min_method_gain: float = Field(0.01, ge=0, description="The share of tokens to save over the plainest method.")
    max_size_cost: float = Field(0.02, ge=0, description="The share of tokens that a smaller size may add to any text.")
    output_dir: str = Field("output/sweep", min_length=1, description="Where the report and the tokenizers go.")

    @model_validator(mode="before")
    @classmethod
    def _demo_without_a_corpus(cls, data: Any) -> Any:
        """Takes the place of the pipeline's, whose one budget would leave nothing to compare."""
        return _with_engines(_with_demo(_with_lists(data))) if isinstance(data, Mapping) else data

    @field_validator(*_AXES, "corpus_sizes", mode="before")
    @classmethod
    def _one_is_a_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | int | float) else value

    @model_validator(mode="after")
    def _check_lists(self) -> Self:
        if self.extend.pretokenizer == "keep" and any(arm.multiword_fraction for arm in self.arms):
            cause = "`multiword_fractions` edits the split pattern, which `extend.pretokenizer=keep` forbids"
            raise TokextError("invalid_value", cause, "Drop one of them.")
        for arm in self.arms:
            ExtendOptions.parse(self.extend.as_configured() | arm.extend_keys)
            self.all_languages.check_options(arm.method, self.extend.target_script_only)
        for engine in self.engines:
            engine.engine_options.check_languages(list(self.languages))
        if self.tokenizer_only and self.engines:
            raise TokextError("invalid_value", "`engines` need weights, which `tokenizer_only` rules out", "Drop one.")
        if self.tokenizer:
            raise TokextError("invalid_value", "a sweep learns its own tokenizers", "Give `tokenizer` to `tokext run`.")
        caps = [cap for target in self.targets if (cap := target.corpus.doc_cap(TRAINING_DOC_CAP))]
        if caps and (cap := min(caps)) <= max(self.corpus_sizes, default=0):
            cause = f"`corpus_sizes` reaches the {cap:,} documents that `corpus.samples` allows"
            raise TokextError("invalid_value", cause, "List only smaller sizes: the whole corpus is always tried.")
        check_text_names("other_corpora", self.other_corpora, [*self.languages, *self.retention_corpora])
        if len({engine.model_dump_json() for engine in self.engines}) < len(self.engines):
            raise TokextError("invalid_value", "two of `engines` are the same", "Remove one.")
        return self

    @property
    def evaluation_corpora(self) -> list[EvaluationCorpus]:
        """Those of a run, and the corpora whose tokens are only counted."""
        others = self.other_corpora.items()
        counted = [EvaluationCorpus(name, "counted", f"other_corpora.{name}", corpus) for name, corpus in others]
        return [*super().evaluation_corpora, *counted]

    @property
    def reads_weights(self) -> bool:
        return bool(self.engines)

    @property
    def arms(self) -> list[Arm]:
        """Every arm to build, the plainest first. Only the first family is repeated on the smaller corpora."""
        methods = set(self.methods)
        if "methods" not in self.model_fields_set:  # a method that can't serve is an error only if it was asked for
            if not self.all_languages.has_own_script:
                methods.remove("replace")
            if self.vocab_sizes or self.extend.serve_with:
                methods.remove("expand")
        vocab_sizes = sorted(set(self.vocab_sizes), key=lambda size: -math.inf if size == "base" else -size)
        arms = [
            Arm(method=method, extension_size=size, multiword_fraction=fraction, vocab_size=vocab_size)
            for vocab_size in vocab_sizes or (None,)
            for method in sorted(methods, key=METHODS.index)
            for fraction in ([0] if method == "expand" else sorted(set(self.multiword_fractions)))
            for size in sorted(set(self.extension_sizes))
        ]
        plainest = [arm for arm in arms if arm.family == arms[0].family]
        sizes = sorted(set(self.corpus_sizes))
        return arms + [arm.model_copy(update={"corpus_size": size}) for size in sizes for arm in plainest]

    @property
    def engine_names(self) -> list[str]:
        """A name for each engine: its method, with the keys that tell it from others of that method."""
        keys = [dict(flatten(engine.as_configured())) | {"method": engine.method} for engine in self.engines]
        names = []
        for own in keys:
            alike = [other for other in keys if other["method"] == own["method"]]
            telling = [f"{key}={value}" for key, value in own.items() if any(each.get(key) != value for each in alike)]
            names.append(redact(" ".join([own["method"], *telling])))
        return names

    def run_keys(self, arm: Arm, engine: InitOptions | None = None) -> dict[str, Any]:
        """The keys with which `tokext run` builds `arm`."""
        keys = {key: value for key, value in self.as_configured().items() if key in PipelineConfig.model_fields}
        keys["extend"] = self.extend.as_configured() | arm.extend_keys
        if arm.corpus_size:
            for block in keys["languages"].values() if self.languages else [keys]:
                block["corpus"] |= {"samples": arm.corpus_size, "num_docs": None}
        if engine:
            keys["init_embeddings"] = engine.as_configured()
        # Left unsaid, it follows `corpus` when the user changes that.
        if (engine or self.init_embeddings).calibrated.corpus == self.corpus and not arm.corpus_size:
            for key in ("corpus", "other_corpora"):
                keys["init_embeddings"]["calibrated"].pop(key, None)
        return keys


def _with_lists(data: Mapping[str, Any]) -> dict[str, Any]:
    extend = data["extend"] if isinstance(data.get("extend"), Mapping) else {}
    single = {axis: [extend[key]] for axis, key in _AXES.items() if extend.get(key) is not None}
    keys = single | {key: value for key, value in data.items() if value is not None or key not in _AXES}
    sizes = keys.get("vocab_sizes")
    if sizes and (extend or not keys.get("extend")):  # `extend.keep` is refused without a size
        keys["extend"] = {**extend, "vocab_size": sizes[0] if isinstance(sizes, list) else sizes}
    return keys


def _with_demo(data: dict[str, Any]) -> dict[str, Any]:
    if not runs_the_demo(data):
        return data
    return {"extension_sizes": _DEMO_SIZES, **data, "language": "hindi", "corpus": {"path": "sample:hindi"}}


def _with_engines(data: dict[str, Any]) -> dict[str, Any]:
    def complete(engine: Any) -> Any:
        keys = _merged(data.get("init_embeddings") or {}, {"method": engine} if isinstance(engine, str) else engine)
        return calibrating_on(data, keys) if isinstance(keys, Mapping) else keys

    engines = data.get("engines")
    if not engines:
        return data
    return data | {"engines": list(map(complete, engines if isinstance(engines, list | tuple) else [engines]))}


def _merged(shared: Any, own: Any) -> Any:
    if not (isinstance(shared, Mapping) and isinstance(own, Mapping)):
        return own
    # A corpus block is taken whole: another corpus's keys would change what it reads.
    parts = {
        key: value if str(key).endswith("corpus") else _merged(shared.get(key), value) for key, value in own.items()
    }
    return {**shared, **parts}
