"""The keys of `tokext compare`."""

from pydantic import Field, PositiveInt, field_validator

from tokext.config.base import Config, LoadsModel, OneOrMore
from tokext.config.corpus import CorpusConfig
from tokext.config.eval_init import ScoringOptions
from tokext.config.pipeline import GenerationConfig, check_text_names


class GivesTexts(Config):
    """The texts to test a finished model on."""

    corpus: CorpusConfig | None = Field(None, description="The target text. Unset: that of a version.")
    retention_corpus: CorpusConfig | None = Field(
        None, description="Text to stay as good on. Unset: a version's, or `sample:retention`."
    )
    retention_corpora: dict[str, CorpusConfig] = Field({}, description="By name, further text to keep.")

    @field_validator("retention_corpora")
    @classmethod
    def _have_usable_names(cls, corpora: dict[str, CorpusConfig]) -> dict[str, CorpusConfig]:
        check_text_names("retention_corpora", corpora, [])
        return corpora


class CompareConfig(GivesTexts, LoadsModel):
    """Two models, and the texts and tasks to measure them on."""

    a: str = Field(min_length=1, description="The model in use, as a folder, Hub id or version: the first argument.")
    b: str = Field(min_length=1, description="The model that might replace it: the second argument.")
    revision: str | None = Field(None, description="Hub branch, tag or commit of `a`.")
    b_revision: str | None = Field(None, description="That of `b`.")
    language: str | None = Field(None, description="What to call the target text.")
    max_bytes: PositiveInt = Field(40_000, description="Of a longer text, this much is sampled.")
    eval_init: ScoringOptions = Field(default_factory=ScoringOptions, description="How to score.")
    generation: GenerationConfig = Field(default_factory=GenerationConfig, description="What the models write.")
    tasks: OneOrMore = Field([], description="Tasks of lm-evaluation-harness: names, or YAML files.")
    task_limit: PositiveInt | None = Field(None, description="Cap on each task's examples.")
    output_dir: str = Field("comparison", min_length=1, description="Where the report goes.")

    @field_validator("eval_init")
    @classmethod
    def _has_no_probe(cls, options: ScoringOptions) -> ScoringOptions:
        if options.probe_steps:
            raise ValueError("It should have no `probe_steps`, since the models are compared as they are")
        return options
