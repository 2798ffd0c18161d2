"""Keys of `tokext extend`."""

import unicodedata
from typing import Annotated, Any, Literal, Self

import regex
from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, ValidationInfo, WrapValidator, model_validator

from tokext.artifacts import ModelRef
from tokext.config.base import Config, LoadsModel, collect_error
from tokext.config.corpus import ENGLISH_SAMPLE, CorpusConfig
from tokext.config.targets import NamesTargets
from tokext.config.workers import WorkerCount
from tokext.errors import TokextError
from tokext.languages import Language, resolve_language
from tokext.storage.paths import expand_home

# Ten times the largest vocabularies in use.
_MAX_BUDGET = 10_000_000
_MAX_TERM_CHARS = 200
_MAX_TERMS = 100_000
_MAX_TERMS_FILE_CHARS = 2**23
# Byte-order marks, direction marks, soft hyphens and the like. Some of their kind are spelling: variation selectors,
# Mongolian's vowel separator, and a joiner that follows a mark or stands between the letters of a script that has them.
_INVISIBLE = regex.compile(
    r"(?V1)(?!(?<=\p{M})[\u200c\u200d]|(?<=[\p{L}\p{N}--\p{ASCII}])[\u200c\u200d]\p{L})"
    r"[\p{Default_Ignorable_Code_Point}--\p{Variation_Selector}--\u180e]"
)


def _term(given: str, info: ValidationInfo) -> str:
    """The term as a person would type it, without what a copy from a page or another file brings along."""
    term = _INVISIBLE.sub("", given).replace("\xa0", " ").strip()
    composed = unicodedata.normalize("NFC", term)
    if len(composed) < len(term) and "nfd" not in (info.data or {}).get("allow_text", ()):
        term = composed
    if len(term) > _MAX_TERM_CHARS or not regex.search(r"[\p{L}\p{N}]", term) or regex.search(r"\p{Cc}", term):
        remedy = f"A term has a letter or a digit, no tab or line break, and at most {_MAX_TERM_CHARS} characters."
        raise TokextError("undeliverable_token", f"{given!r} can't be a term", remedy)
    return term


def _special_token(token: str) -> str:
    if len(token) < 2 or token != token.strip() or _INVISIBLE.search(token):
        remedy = "Give it at least two characters, no invisible ones, and no white space at its ends."
        raise TokextError("undeliverable_token", f"{token!r} can't be a special token", remedy)
    return token


def _gather_terms(given: Any) -> Any:
    """The terms as a list. A file is read now, so that the config carries them to caches and to other machines."""
    terms = _read_terms(given) if isinstance(given, str) else given
    if isinstance(terms, list) and len(terms) > _MAX_TERMS:
        raise _too_many_terms(f"`terms` has {len(terms):,} entries")
    return terms


def _read_terms(path: str) -> list[str]:
    try:
        with expand_home(path).open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_TERMS_FILE_CHARS + 1)
    except (OSError, UnicodeDecodeError) as error:
        remedy = "Give a UTF-8 file with a term on each line, or a list, as in `terms=[Pay]`."
        raise TokextError("unreadable_file", f"`terms` can't be read from {path} ({error})", remedy) from None
    if len(text) > _MAX_TERMS_FILE_CHARS:
        raise _too_many_terms(f"{path} has over {_MAX_TERMS_FILE_CHARS:,} characters")
    lines = [line for line in _INVISIBLE.sub("", text).split("\n") if line.strip()]
    if not lines:
        raise ValueError("The file holds no terms")
    return lines


def _too_many_terms(cause: str) -> TokextError:
    remedy = f"List at most {_MAX_TERMS:,} words that must be one token each. Text to learn from goes in `corpus`."
    return TokextError("too_many_terms", cause, remedy)


def _expression(pattern: str) -> str:
    try:
        regex.compile(pattern)
    except regex.error as error:
        raise ValueError(f"It is no regular expression: {error}") from None
    return pattern


def _size(value: Any) -> Any:
    if value == "base" or (str(value).replace("_", "").isdecimal() and int(value) > 0):
        return value if value == "base" else int(value)
    raise ValueError("It should be a number of ids, or `base`")


def _budget(budget: int, info: ValidationInfo) -> int:
    """The key for the size stands before this one, and is absent from `info.data` if it is faulty itself."""
    sizes = [value for key, value in (info.data or {}).items() if key in ("vocab_size", "vocab_sizes")]
    if not budget and not all(sizes):
        raise ValueError("It should be greater than 0, unless there is a `vocab_size` to prune to")
    return budget


Budget = Annotated[int, Field(ge=0, le=_MAX_BUDGET), AfterValidator(_budget)]
VocabSize = Annotated[int | Literal["base"], BeforeValidator(_size)]
Runtime = Literal["llama.cpp"]
Term = Annotated[str, AfterValidator(_term), WrapValidator(collect_error)]
Terms = Annotated[list[Term], BeforeValidator(_gather_terms), WrapValidator(collect_error)]
SpecialToken = Annotated[str, AfterValidator(_special_token), WrapValidator(collect_error)]


class ExtendOptions(Config):
    """The keys of `extend` that are also the pipeline's `extend` block."""

    method: Literal["add", "replace", "expand"] = Field("add", description="How the new tokens enter the vocabulary.")
    vocab_size: VocabSize | None = Field(
        None, description="The final number of ids, or `base`. The least needed base tokens make room."
    )
    extension_size: Budget = Field(30_000, description="The budget: how many tokens to add.")
    keep: dict[str, CorpusConfig] = Field({}, description="By name, corpora whose tokens `vocab_size` should spare.")
    serve_with: Runtime | None = Field(None, description="Build only what this runtime can follow.")
    script_normalizer: str | None = Field(None, description="Clean-up of the training text. Beats the profile.")
    remove_script: str | None = Field(None, description="Scripts for `replace`, as a comma list. Beats the profile.")
    pretokenizer: Literal["auto", "keep", "repair"] = Field(
        "auto", description="What to do with a split pattern that cuts the target script's words."
    )
    target_script_only: bool = Field(False, description="Learn only tokens that are in the target language.")
    allow_text: list[Literal["other_script", "nfd", "zawgyi"]] = Field(
        [], description="Learn from a corpus although it is in another script, decomposed, or in Zawgyi."
    )
    multiword_fraction: float = Field(
        0, ge=0, lt=1, description="The share of the budget for tokens that cross spaces."
    )
    multiword_max_words: int = Field(4, ge=2, le=16, description="The most words in one token.")
    multiword_sample_chars: PositiveInt = Field(30_000_000, description="How much running text they are learned from.")
    terms: Terms = Field([], description="Words that must be one token each: a list, or a file with one a line.")
    special_tokens: list[SpecialToken] = Field([], description="Special tokens to add.")
    forbid: list[Annotated[str, AfterValidator(_expression)]] = Field(
        [], description="Regular expressions that no learned token may match."
    )
    max_token_chars: PositiveInt = Field(64, description="The most characters in a learned token.")
    max_distinct_words: int = Field(10_000_000, ge=2, description="Beyond this many, the rarest words are dropped.")
    batch_size: PositiveInt = Field(1000, description="Documents to take at a time.")
    workers: WorkerCount = None

    @model_validator(mode="after")
    def _multiword_needs_merges_and_a_pattern(self) -> Self:
        if self.multiword_fraction and self.pretokenizer == "keep":
            cause = "`multiword_fraction` edits the split pattern, which `pretokenizer=keep` forbids"
            raise TokextError("invalid_value", cause, "Drop one of them.")
        if self.multiword_fraction and self.method == "expand":
            raise TokextError("invalid_value", "`expand` has no merges to cross spaces with", "Use `add` or `replace`.")
        return self

    @model_validator(mode="after")
    def _check_size_and_runtime(self) -> Self:
        if not self.vocab_size and self.keep:
            raise TokextError("invalid_value", "`keep` has no effect without a size", "Set `vocab_size`, or drop it.")
        if self.method == "expand" and self.vocab_size:
            raise TokextError("invalid_value", "`expand` can't have a `vocab_size`", "Use `add` or `replace`.")
        if self.method == "expand" and self.serve_with:
            cause = f"{self.serve_with} matches the literal tokens of `expand` in another order"
            raise TokextError("runtime_cannot_follow", cause, "Use `add` or `replace`.")
        if not self.extension_size and (self.pretokenizer == "repair" or self.multiword_fraction):
            cause = "`extension_size=0` learns no tokens that an edited split pattern would serve"
            raise TokextError("invalid_value", cause, "Drop `pretokenizer=repair` and `multiword_fraction`.")
        return self

    def final_size(self, base_size: int) -> int | None:
        """`vocab_size` as a number, for a base with this many ids."""
        return base_size if self.vocab_size == "base" else self.vocab_size

    @property
    def multiword_budget(self) -> int:
        """How many of the new tokens are to cross spaces."""
        return round(self.extension_size * self.multiword_fraction)

    def target_language(self, language: str | None) -> Language:
        """The profile of `language`, with `script_normalizer` and `remove_script` overriding it."""
        return resolve_language(language, self.script_normalizer, self.remove_script)


class ExtendConfig(NamesTargets, ExtendOptions, LoadsModel):
    """All keys of `tokext extend`: the options, the base, the corpora and the output folder."""

    model_id: str = Field(min_length=1, description="The base: a Hub id or a folder.")
    retention_corpus: CorpusConfig = Field(ENGLISH_SAMPLE, description="Text whose ids ought not to change.")
    output_dir: str = Field("output/tokenizer", min_length=1, description="The result goes in `output_dir/<method>`.")

    @model_validator(mode="after")
    def _each_language_keeps_its_profile(self) -> Self:
        self.check_no_overrides(self.script_normalizer, self.remove_script)
        return self

    @property
    def target_languages(self) -> list[Language]:
        """The language of each of `targets`."""
        return [self.target_language(target.language) for target in self.targets]

    @property
    def base(self) -> ModelRef:
        """The model whose tokenizer is extended."""
        return self.model_ref(self.model_id)
