"""Keys of the `extend_and_eval` pipeline."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from tokext.artifacts import ModelRef
from tokext.config.base import Config, LoadsModel
from tokext.config.cluster import ClusterConfig
from tokext.config.corpus import ENGLISH_SAMPLE, CorpusConfig
from tokext.config.eval_init import ScoringOptions
from tokext.config.extend import ExtendOptions
from tokext.config.init_embeddings import InitOptions, calibrating_on
from tokext.config.model_names import ModelName
from tokext.config.reader import read_yaml
from tokext.errors import TokextError
from tokext.storage.paths import expand_home
from tokext.storage.urls import redact

_DEMO_BASE = "HuggingFaceTB/SmolLM2-135M"
_DEMO_BUDGET = 400


def _number_or_off(is_possible: Callable[[float], bool], wanted: str) -> BeforeValidator:
    def parse(value: Any) -> float | str:
        if str(value).lower() in ("off", "false", "no"):
            return "off"
        with suppress(ValueError):
            if is_possible(number := float(str(value))):
                return number
        raise ValueError(f"It should be {wanted}, or `off`")

    return BeforeValidator(parse)


Limit = float | Literal["off"]
Share = Annotated[Limit, _number_or_off(lambda share: 0 <= share < 1, "at least 0 and below 1, such as 0.05 for 5%")]
Ratio = Annotated[Limit, _number_or_off(lambda ratio: ratio > 0, "above 0, such as 1.01 for 1% more")]


class GatesConfig(Config):
    """The limits that a version must meet to take the alias `ready`."""

    budget_delivered: bool = Field(True, description="`tokens_spliced` must equal `extension_size`.")
    min_token_reduction: Share = Field(0.05, description="The share by which held-out tokens must fall, or `off`.")
    max_retention_bpb_ratio: Ratio = Field(1.01, description="Retention BPB over the base's, at most; or `off`.")
    max_target_bpb_ratio: Ratio = Field(2.0, description="Target BPB over the base's, at most; or `off`.")
    min_gain_over_ready: Share = Field(
        0.01, description="The share of tokens to save over the version that holds `ready`, or `off`."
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


class PipelineConfig(LoadsModel):
    """All keys of a run: the base and the corpora, a block for each stage, the gates and the registry."""

    model_id: str = Field(_DEMO_BASE, min_length=1, description="The base: a Hub id, a folder or a folder's URL.")
    language: str | None = Field(None, description="A profile's name or ISO code. Unset: Devanagari defaults.")
    corpus: CorpusConfig = Field(description="The text to learn from. Unset: the bundled Hindi sample, as a demo.")
    eval_corpus: CorpusConfig | None = Field(None, description="Target text to score on. Unset: see `holdout`.")
    retention_corpus: CorpusConfig = Field(ENGLISH_SAMPLE, description="Text on which the model must stay as good.")
    holdout: HoldoutConfig = Field(default_factory=HoldoutConfig, description="How evaluation text is held out.")
    count_shards: PositiveInt = Field(1, description="How many steps share the counting of words.")
    extend: ExtendOptions = Field(default_factory=ExtendOptions, description="The keys of `extend`.")
    init_embeddings: InitOptions = Field(default_factory=InitOptions, description="The keys of `init_embeddings`.")
    evaluate: EvaluateOptions = Field(default_factory=EvaluateOptions, description="The keys of `evaluate`.")
    eval_init: ScoringOptions = Field(default_factory=ScoringOptions, description="The keys of `eval_init`.")
    gates: GatesConfig = Field(default_factory=GatesConfig, description="What a version needs to become `ready`.")
    registry: RegistryConfig = Field(default_factory=RegistryConfig, description="Names in MLflow.")
    cluster: ClusterConfig = Field(default_factory=ClusterConfig, description="What steps get on a cluster.")

    @model_validator(mode="before")
    @classmethod
    def _calibrate_on_the_corpus(cls, data: Any) -> Any:
        """Stands above the demo's validator so as to run after it."""
        if not isinstance(data, Mapping) or not isinstance(init := data.get("init_embeddings"), Mapping):
            return data
        return {**data, "init_embeddings": calibrating_on(data.get("corpus"), init)}

    @model_validator(mode="before")
    @classmethod
    def _demo_without_a_corpus(cls, data: Any) -> Any:
        """Only for Hindi: any other language must not be trained on the sample because a key was forgotten."""
        if not isinstance(data, Mapping) or "corpus" in data or data.get("language") not in (None, "hindi"):
            return data
        extend = data.get("extend") or {}
        extend = {"extension_size": _DEMO_BUDGET, **extend} if isinstance(extend, Mapping) else extend
        return {**data, "language": "hindi", "corpus": {"path": "sample:hindi"}, "extend": extend}

    @model_validator(mode="after")
    def _language_is_known(self) -> Self:
        self.extend.target_language(self.language)
        return self

    @property
    def base(self) -> ModelRef:
        """The model to extend."""
        return self.model_ref(self.model_id)

    @property
    def learns_from_a_sample(self) -> bool:
        """Whether the corpus is one of the bundled samples."""
        return str(self.corpus.path).startswith("sample:")

    @property
    def registered_name(self) -> str:
        """`registry.name`, or else a name made from the base and the language."""
        if self.registry.name:
            return self.registry.name
        folder = expand_home(self.model_id)
        base = folder.resolve().name if folder.is_dir() else self.model_id
        if "://" in base:
            base = redact(base).rstrip("/").rpartition("/")[2]
        language = self.extend.target_language(self.language)
        # A forgotten `corpus` mustn't put a toy under the name that pretraining jobs ask for.
        suffix = "-demo" if self.learns_from_a_sample and self.model_id != _DEMO_BASE else ""
        return re.sub(r"[^\w.-]+", "-", f"{base}-{language.name}{suffix}").strip("-.")


def read_pipeline_file(path: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """A config file's keys: ours, and ZenML's. A file without `parameters:` holds only ours."""
    data = read_yaml(path)
    if not data or data in ({"parameters": None}, {"parameters": {}}):  # as a failed download or template leaves it
        raise TokextError("invalid_config_file", f"{path} holds no keys", "Fill it in. For the demo, leave out `-c`.")
    if "parameters" not in data:
        return data, {}
    if not isinstance(data["parameters"] or {}, dict):
        raise TokextError("invalid_config_file", f"`parameters` in {path} holds no keys", "Indent the keys under it.")
    zenml_keys = {key: value for key, value in read_yaml(path, typed=True).items() if key != "parameters"}
    return data["parameters"] or {}, zenml_keys
