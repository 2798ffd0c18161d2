"""Keys of the `extend_and_eval` pipeline."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, TypeAdapter, model_validator

from tokext.artifacts import RETENTION, TARGET, ModelRef, Role
from tokext.config.base import Config, LoadsModel
from tokext.config.cluster import ClusterConfig
from tokext.config.corpus import CorpusConfig
from tokext.config.eval_init import ScoringOptions
from tokext.config.extend import ExtendOptions, Runtime
from tokext.config.init_embeddings import InitOptions
from tokext.config.model_names import ModelName, parse_model_uri
from tokext.config.reader import read_yaml
from tokext.config.targets import NamesTargets, by_profile_name
from tokext.config.tokenize import TokenizeBlock
from tokext.config.train import TrainBlock
from tokext.errors import TokextError
from tokext.languages import Language, combine
from tokext.storage.paths import expand_home
from tokext.storage.urls import is_model_uri, redact

_DEMO_BASE = "HuggingFaceTB/SmolLM2-135M"
_DEMO_BUDGET = 400
_RETENTION_SAMPLE = CorpusConfig(path="sample:retention")


def _number_or_off(is_possible: Callable[[float], bool], wanted: str) -> BeforeValidator:
    def parse(value: Any) -> float | str:
        if str(value).lower() in ("off", "false", "no"):
            return "off"
        with suppress(ValueError):
            if is_possible(number := float(str(value))):
                return number
        raise ValueError(f"It should be {wanted}, or `off`")

    return BeforeValidator(parse)


def _bool_or_auto(value: Any) -> Any:
    return value if value == "auto" else TypeAdapter(bool).validate_python(value)


Limit = float | Literal["off"]
Share = Annotated[Limit, _number_or_off(lambda share: 0 <= share < 1, "at least 0 and below 1, such as 0.05 for 5%")]
Ratio = Annotated[Limit, _number_or_off(lambda ratio: ratio > 0, "above 0, such as 1.01 for 1% more")]


class TrainedLimits(Config):
    """The limits that a trained model must meet, against the original base, to take its alias."""

    max_trained_target_bpb_ratio: Ratio = Field(1.0, description="After training, target BPB over the base's, at most.")
    max_trained_retention_bpb_ratio: Ratio = Field(1.02, description="The same for each retention text.")
    max_trained_broken_rise: Share = Field(
        0.05, description="By how much the share of faulty answers may clearly exceed the base's, or `off`."
    )


class GenerationConfig(Config):
    """What a model is asked to write from the openings of each text."""

    samples: PositiveInt = Field(32, description="Answers for each text.")
    chars: PositiveInt = Field(160, description="Characters in an answer.")
    seed: NonNegativeInt = Field(0, description="Seeds the sampling.")


class GatesConfig(TrainedLimits):
    """The limits that a version must meet to take the alias `ready` and, after training, the alias `trained`."""

    budget_delivered: bool = Field(True, description="`tokens_spliced` must equal `extension_size`.")
    min_token_reduction: Share = Field(0.05, description="The share by which held-out tokens must fall, or `off`.")
    max_token_growth: Share = Field(0.05, description="With `vocab_size`, by how much any text may lengthen; or `off`.")
    max_retention_bpb_ratio: Ratio = Field(1.01, description="Retention BPB over the base's, at most; or `off`.")
    max_target_bpb_ratio: Ratio = Field(2.0, description="Target BPB over the base's, at most; or `off`.")
    min_gain_over_ready: Share = Field(
        0.01, description="The share of tokens to save over the version that holds `ready`, or `off`."
    )
    keep_ids: Annotated[bool | Literal["auto"], BeforeValidator(_bool_or_auto)] = Field(
        "auto", description="Whether the ids of `ready` must keep their tokens. `auto`: those that were trained."
    )
    on_failure: Literal["register", "fail", "stop"] = Field(
        "fail", description="After a failed gate: exit 1; exit 0; or, for a token gate, exit 0 before any weights."
    )


class HoldoutConfig(Config):
    """How much of the corpus is kept from training, to evaluate on."""

    fraction: float = Field(0.1, gt=0, lt=1, description="The share of documents to hold out, without `eval_corpus`.")
    max_docs: PositiveInt = Field(1000, description="Hold out no more than this many.")


class EvaluateOptions(Config):
    """The keys of `evaluate` that the pipeline leaves to the user."""

    label: str = Field("extended", description="The result's label in the reports.")


class RegistryConfig(Config):
    """The names of the registered model and of the experiment in MLflow."""

    name: ModelName | None = Field(
        None, description="The registered model. Unset: made from the base and the language."
    )
    experiment: str = Field("tokext", min_length=1, description="The MLflow experiment.")
    full_record: bool = Field(
        True, description="Turn it off to log no defaults of unused engines, and no ids of ZenML's minor artifacts."
    )


class EvaluationCorpus(NamedTuple):
    """A corpus that a run is measured on."""

    name: str
    """The text's key in an `EvalSet`."""
    role: Role
    key: str
    """The dotted key of its block."""
    corpus: CorpusConfig


class PipelineConfig(NamesTargets, LoadsModel):
    """All keys of a run: the base and the corpora, a block for each stage, the gates and the registry."""

    model_id: str = Field(
        _DEMO_BASE, min_length=1, description="The base: a Hub id, a folder, its URL or a `models:/` URI."
    )
    tokenizer: str | None = Field(
        None, min_length=1, description="A folder or `models:/` URI whose vocabulary the base gets. Nothing is learned."
    )
    tokenizer_only: bool = Field(
        False, description="Extend and measure the tokenizer, and stop. No weights are read and nothing is registered."
    )
    serve_with: Runtime | None = Field(None, description="Sets `extend.serve_with`.")
    allow_failed: bool = Field(False, description="Take a version as the base although it failed its gates.")
    corpus: CorpusConfig = Field(description="The text to learn from. Unset: the bundled Hindi sample, as a demo.")
    eval_corpus: CorpusConfig | None = Field(None, description="Target text to score on. Unset: see `holdout`.")
    retention_corpus: CorpusConfig = Field(_RETENTION_SAMPLE, description="Text on which the model must stay as good.")
    retention_corpora: dict[str, CorpusConfig] = Field(
        {}, description="By name, a corpus block for each further text to keep. Each is gated."
    )
    holdout: HoldoutConfig = Field(default_factory=HoldoutConfig, description="How evaluation text is held out.")
    count_shards: PositiveInt = Field(1, description="How many steps share the counting of words.")
    extend: ExtendOptions = Field(default_factory=ExtendOptions, description="The keys of `extend`.")
    init_embeddings: InitOptions = Field(default_factory=InitOptions, description="The keys of `init_embeddings`.")
    evaluate: EvaluateOptions = Field(default_factory=EvaluateOptions, description="The keys of `evaluate`.")
    eval_init: ScoringOptions = Field(default_factory=ScoringOptions, description="The keys of `eval_init`.")
    gates: GatesConfig = Field(default_factory=GatesConfig, description="What a version needs to become `ready`.")
    registry: RegistryConfig = Field(default_factory=RegistryConfig, description="Names in MLflow.")
    tokenize: TokenizeBlock | None = Field(None, description="If set, a run ends by writing token files.")
    train: TrainBlock | None = Field(None, description="If set, a result that passed is trained, and registered again.")
    generation: GenerationConfig = Field(default_factory=GenerationConfig, description="What a trained model writes.")
    pins: list[str] = Field([], description="Digests that inputs must still have. A run's own `run.yaml` sets them.")
    cluster: ClusterConfig = Field(default_factory=ClusterConfig, description="What steps get on a cluster.")

    @model_validator(mode="before")
    @classmethod
    def _tell_extend_the_runtime(cls, data: Any) -> Any:
        if not isinstance(data, Mapping) or data.get("serve_with") not in get_args(Runtime):
            return data
        extend = data.get("extend") or {}
        if isinstance(extend, Config):
            extend = extend.as_configured()
        return {**data, "extend": {**extend, "serve_with": data["serve_with"]}} if isinstance(extend, Mapping) else data

    @model_validator(mode="before")
    @classmethod
    def _calibrate_on_the_corpus(cls, data: Any) -> Any:
        """Stands above the demo's validator so as to run after it."""
        if not isinstance(data, Mapping) or not isinstance(init := data.get("init_embeddings"), Mapping):
            return data
        return {**data, "init_embeddings": calibrating_on(data, init)}

    @model_validator(mode="before")
    @classmethod
    def _demo_without_a_corpus(cls, data: Any) -> Any:
        """Only for Hindi: any other language must not be trained on the sample because a key was forgotten."""
        if not isinstance(data, Mapping) or "corpus" in data or data.get("languages"):
            return data
        tokenizer = data.get("tokenizer")
        if tokenizer:  # nothing is learned, so any text to score on will do
            stored = {"corpus": {"path": tokenizer}} if is_model_uri(str(tokenizer)) else {}
            return {**data, **({"corpus": data["eval_corpus"]} if data.get("eval_corpus") else stored)}
        if not runs_the_demo(data):
            return data
        extend = data.get("extend") or {}
        extend = {"extension_size": _DEMO_BUDGET, **extend} if isinstance(extend, Mapping) else extend
        # A demo claims nothing, so it is scored on the shorter of the two samples.
        kept = data.get("retention_corpus") or {"path": "sample:english"}
        texts = {"corpus": {"path": "sample:hindi"}, "retention_corpus": kept}
        return {**data, "language": "hindi", **texts, "extend": extend}

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        self.check_no_overrides(self.extend.script_normalizer, self.extend.remove_script)
        check_text_names("retention_corpora", self.retention_corpora, [self.first_language.name, *self.languages])
        self.all_languages.check_options(self.extend.method, self.extend.target_script_only)
        self.init_embeddings.engine_options.check_languages(list(self.languages))
        for uri in filter(is_model_uri, (self.model_id, self.tokenizer or "")):
            parse_model_uri(uri)
        return self

    @model_validator(mode="after")
    def _tokenizer_is_taken_as_it_is(self) -> Self:
        if not self.tokenizer:
            return self
        if self.extend.terms or self.extend.special_tokens:
            raise TokextError(
                "invalid_value", "`tokenizer` adds no terms or special tokens", "Extend its base for them."
            )
        if self.extend.vocab_size:
            raise TokextError("invalid_value", "`tokenizer` has its size already", "Drop `extend.vocab_size`.")
        if not (self.language or self.scores_stored_text):
            raise TokextError("missing_key", "`tokenizer` comes with text of no stated language", "Set `language`.")
        learns_from = [*self.init_embeddings.engine_options.corpora.values()]
        learns_from += [self.eval_init.probe_corpus or self.corpus] if self.eval_init.probe_steps else []
        if self.scores_stored_text and self.corpus in learns_from:
            cause = "the engine or the probe has no text to learn from"
            raise TokextError("corpus_source_unset", cause, "Set `language` and `corpus`.")
        if (self.tokenize or self.train) and (self.scores_stored_text or self.corpus == self.eval_corpus):
            cause = f"`{'train' if self.train else 'tokenize'}` has no text but that which the model is scored on"
            raise TokextError("corpus_source_unset", cause, "Set `language` and `corpus`.")
        return self

    @property
    def first_language(self) -> Language:
        """The language whose figures are the run's headline: the only one, or the first of `languages`."""
        return self.extend.target_language(self.language)

    @property
    def all_languages(self) -> Language:
        """The union of the target languages, with a name such as `hindi-thai`."""
        return combine([self.extend.target_language(target.language) for target in self.targets])

    @property
    def target_names(self) -> list[str]:
        """The name of each target language's profile."""
        return [self.extend.target_language(target.language).name for target in self.targets]

    @property
    def evaluation_corpora(self) -> list[EvaluationCorpus]:
        """Each corpus that is given to measure on. A further kind of evaluation text is one more entry here."""
        corpora = []
        for target, name in zip(self.targets, self.target_names, strict=True):
            if target.eval_corpus:
                key = f"languages.{name}.eval_corpus" if self.languages else "eval_corpus"
                corpora.append(
                    EvaluationCorpus(
                        TARGET if name == self.target_names[0] else name, "target", key, target.eval_corpus
                    )
                )
        corpora.append(EvaluationCorpus(RETENTION, "retention", "retention_corpus", self.retention_corpus))
        for name, corpus in self.retention_corpora.items():
            corpora.append(EvaluationCorpus(name, "retention", f"retention_corpora.{name}", corpus))
        return corpora

    def step_keys(self) -> dict[str, Any]:
        """The keys as configured that steps see. Where they run and where a sweep is saved bear on no result."""
        return {key: value for key, value in self.as_configured().items() if key not in ("cluster", "output_dir")}

    @property
    def scores_stored_text(self) -> bool:
        """Whether the run has no corpus, and is measured on the text stored with its `tokenizer`'s version."""
        return bool(self.tokenizer) and self.corpus.path == self.tokenizer

    @property
    def reads_weights(self) -> bool:
        """Whether any step builds or scores a model."""
        return not self.tokenizer_only

    @property
    def base(self) -> ModelRef:
        """The model to extend."""
        return self.model_ref(self.model_id)

    @property
    def learns_from_a_sample(self) -> bool:
        """Whether a corpus to learn from is one of the bundled samples."""
        return any(str(target.corpus.path).startswith("sample:") for target in self.targets) and not self.tokenizer

    @property
    def registered_name(self) -> str:
        """`registry.name`, or else that of the registered base, or else one made from the base and the language."""
        if self.registry.name:
            return self.registry.name
        if is_model_uri(self.model_id):
            return parse_model_uri(self.model_id).name
        folder = expand_home(self.model_id)
        base = folder.resolve().name if folder.is_dir() else self.model_id
        if "://" in base:
            base = redact(base).rstrip("/").rpartition("/")[2]
        unnamed = self.scores_stored_text and not self.language
        language = parse_model_uri(str(self.tokenizer)).name if unnamed else self.all_languages.name
        # A forgotten `corpus` mustn't put a toy under the name that pretraining jobs ask for.
        suffix = "-demo" if self.learns_from_a_sample and self.model_id != _DEMO_BASE else ""
        return re.sub(r"[^\w.-]+", "-", f"{base}-{language}{suffix}").strip("-.")


def runs_the_demo(keys: Mapping[str, Any]) -> bool:
    """Whether a run with these keys learns from the bundled Hindi sample. A registered model never does by default."""
    has_text = "corpus" in keys or keys.get("languages")
    return not has_text and keys.get("language") in (None, "hindi") and not is_model_uri(str(keys.get("model_id")))


def calibrating_on(run_keys: Mapping[str, Any], keys: Mapping[str, Any]) -> Mapping[str, Any]:
    """The keys of an `InitOptions`, with the run's corpora for a `calibrated` block that is in use and names none."""
    block = keys.get("calibrated") or {}
    if keys.get("method") != "calibrated" or not isinstance(block, Mapping) or block.get("corpus"):
        return keys
    corpora = {"corpus": run_keys.get("corpus")}
    languages = run_keys.get("languages")
    if languages and isinstance(languages, Mapping):
        blocks = {
            name: dict(each) for name, each in by_profile_name(languages).items() if isinstance(each, Mapping | Config)
        }
        others = {name: each.get("corpus") for name, each in blocks.items()}
        corpora = {"corpus": others.pop(next(iter(others), ""), None), **({"other_corpora": others} if others else {})}
    kept = run_keys.get("retention_corpora")
    if kept:
        corpora["other_retention_corpora"] = kept
    return {**keys, "calibrated": {**corpora, **{key: value for key, value in block.items() if value is not None}}}


def check_text_names(key: str, names: Iterable[str], taken: Iterable[str]) -> None:
    """Refuse a name under `key` that can't be part of a metric's or a step's name, or that another text has."""
    reserved = [TARGET, RETENTION, "base", "corpus", *taken]
    for name in names:
        if name in reserved or not (name.isascii() and name.replace("-", "_").isidentifier()):
            remedy = f"Use ASCII letters, digits, `_` and `-`, and none of: {', '.join(dict.fromkeys(reserved))}."
            raise TokextError("invalid_value", f"`{name}` can't name one of `{key}`", remedy)


def read_pipeline_file(path: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """A config file's keys: ours, and ZenML's. A file without `parameters:` holds only ours."""
    data = read_yaml(path)
    if not data or data in ({"parameters": None}, {"parameters": {}}):  # as a failed download or template leaves it
        raise TokextError("invalid_config_file", f"{path} holds no keys", "Fill it in. For the demo, leave out `-c`.")
    keys, zenml_keys = split_parameters(data, path)
    return keys, split_parameters(read_yaml(path, typed=True), path)[1] if zenml_keys else {}


def split_parameters(data: Mapping[str, Any], name: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Our keys and ZenML's, from the mapping that messages call `name`."""
    if "parameters" not in data:
        return dict(data), {}
    if not isinstance(ours := data["parameters"] or {}, Mapping):
        raise TokextError("invalid_config_file", f"`parameters` in {name} holds no keys", "Indent the keys under it.")
    return dict(ours), {key: value for key, value in data.items() if key != "parameters"}
