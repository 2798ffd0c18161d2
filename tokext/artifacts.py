"""What the stages hand to each other and to users.

ZenML stores these classes by import path, so they keep their names and this module.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, cast

from pydantic import BaseModel, ConfigDict

from tokext.formats import FORMAT_VERSION, read_json
from tokext.formats.comparison import RETENTION, TARGET, Comparison, Difference, Headline, Role, RunFacts
from tokext.formats.summaries import ExtendSummary, InitSummary
from tokext.formats.training import TRAIN_SUMMARY, TrainSummary

SUMMARY = "summary.json"
ID_REMAP = "id_remap.json"
REMOVED_TOKENS = "removed_tokens.txt"
INIT_SUMMARY = "init_summary.json"


@dataclass(frozen=True)
class ModelRef:
    """A model or tokenizer to load: its Hub id, folder or URL, the revision, and whether its own code may run."""

    model_id: str
    revision: str | None = None
    trust_remote_code: bool = False

    def at(self, folder: Path | str) -> "ModelRef":
        """A reference to a folder that was made from this model, and so is trusted as far as it is."""
        return ModelRef(str(folder), None, self.trust_remote_code)


@dataclass(frozen=True)
class ExtendedTokenizer:
    """What `extend` returns: a tokenizer's folder that `AutoTokenizer` loads."""

    path: Path

    @property
    def summary(self) -> ExtendSummary:
        """The folder's `summary.json`."""
        return cast(ExtendSummary, read_json(self.path / SUMMARY))


@dataclass(frozen=True)
class Checkpoint:
    """What `init_embeddings` and `train` return: a folder that `AutoModelForCausalLM` and `AutoTokenizer` load."""

    path: Path

    @property
    def summary(self) -> InitSummary:
        """The folder's `init_summary.json`."""
        return cast(InitSummary, read_json(self.path / INIT_SUMMARY))

    @property
    def training(self) -> TrainSummary | None:
        """The folder's `train_summary.json`, if `train` wrote the folder."""
        if not (self.path / TRAIN_SUMMARY).exists():
            return None
        return TrainSummary.model_validate(read_json(self.path / TRAIN_SUMMARY))


@dataclass(frozen=True)
class IdRemap:
    """The new id of each base token that survives, by its old id."""

    new_ids: dict[int, int]


@dataclass(frozen=True)
class WordCounts:
    """How often each stretch of training text between single spaces occurs, with its leading space.

    No tokenizer has touched the text, so one count serves any base, pattern, method and budget.
    """

    counts: dict[str, int]
    stats: dict[str, Any]


@dataclass(frozen=True)
class TrainingText:
    """What one language's tokens are learned from: its word counts and, for multiword tokens, whole documents."""

    words: WordCounts
    running_text: list[str]


@dataclass(frozen=True)
class PartCounts:
    """The counts of one part of a corpus, with what it takes to merge them into exactly those of the whole."""

    counts: dict[str, int]
    stats: dict[str, Any]
    set_aside: dict[str, int]
    """Copies of each document that bears on the evaluation text."""
    progress: dict[str, Any]


@dataclass(frozen=True)
class Documents:
    """Raw documents, with the corpus keys that they were read under."""

    texts: list[str]
    source: dict[str, Any]


@dataclass(frozen=True)
class NamedTexts:
    """Further evaluation texts by name, with the role of each, as 0.1.0 stored them."""

    texts: dict[str, list[str]]
    roles: dict[str, Role]


class Record(BaseModel):
    """An immutable record that is stored as JSON."""

    model_config = ConfigDict(frozen=True, protected_namespaces=())


class Report(Record):
    """A record that is stored on its own, and so states its format version."""

    format_version: int = FORMAT_VERSION


class FertilityTotals(Record):
    """The sums over a text from which fertility is computed."""

    docs: int
    words: int
    tokens: int
    chars: int


class FertilityMetrics(Record):
    """Tokens per word, characters per token, and how much of the vocabulary occurred."""

    fertility: float
    chars_per_token: float
    unique_tokens_used: int
    vocab_coverage: float


class FertilityReport(Report):
    """What `evaluate` returns: how many tokens a tokenizer spends on a text."""

    label: str
    tokenizer: str
    vocab_size: int
    fix_mistral_regex: bool
    eval_corpus: dict[str, Any]
    fertility_definition: str = "sum(tokens)/sum(words)"
    headline_metric: Headline
    totals: FertilityTotals
    metrics: FertilityMetrics
    corpus_stats: dict[str, Any]
    elapsed_sec: float


class ProbePoint(Record):
    """A model's bits per byte after some steps of the training probe."""

    step: int
    trained_bytes: int
    bpb: float


class BpbResult(Record):
    """One model's loss and bits per byte on a text."""

    loss: float
    perplexity: float
    bpb: float
    num_tokens: int
    num_bytes: int
    num_docs: int
    probe_curve: list[ProbePoint] = []
    """From step 0, which the other fields describe. Empty without a probe."""


class BpbReport(Report):
    """What `eval_init` returns: each model's bits per byte, and the settings that they were scored with."""

    data_file: str
    max_docs: int
    max_tokens: int
    max_length: int
    stride: int
    dtype: str
    device: str
    corpus_stats: dict[str, Any]
    results: dict[str, BpbResult]
    probe: dict[str, Any] | None = None
    """Its settings, if there was one."""
    passage_bytes: int | None = None
    """The longest passage that was scored alone. None if documents were scored whole."""


class NamedFertility(Report):
    """The base's fertility report and the result's on each further text, as 0.1.0 stored them."""

    pairs: dict[str, list[FertilityReport]]


class NamedBpb(Report):
    """One model's bits per byte on each further text, as 0.1.0 stored them."""

    reports: dict[str, BpbReport]


class Check(Record):
    """The outcome of one check of `verify`, or of one gate."""

    name: str
    status: Literal["pass", "fail", "skip", "undecided"]
    """`undecided` is for a gate that lacks the evidence to pass."""
    detail: str

    @property
    def is_unmet(self) -> bool:
        """Whether it failed or is undecided."""
        return self.status in ("fail", "undecided")


class CheckReport(Report):
    """The outcome of `verify`, or of the pipeline's gates."""

    subject: str
    passed: bool
    checks: list[Check]

    @property
    def faults(self) -> list[Check]:
        """The unmet checks that speak against the subject itself. Merely not taking `ready` is no fault."""
        blameless = ("min_gain_over_ready", "owners_choice")
        return [check for check in self.checks if check.is_unmet and check.name not in blameless]


class Token(Record):
    """A token as the report shows it: its bytes, whether it is new, and how often it occurs."""

    hex: str
    """Its bytes, which may be part of a character."""
    new: bool
    uses: int = 0


class NewTokenUse(Record):
    """The new tokens that occur most, least and never in the evaluation text."""

    most: list[Token]
    least: list[Token]
    """Of those that occur."""
    unseen: list[Token]
    unseen_share: float


class TokenUse(Record):
    """How one tokenizer cuts the evaluation text."""

    sentences: list[list[Token]]
    new_tokens: NewTokenUse | None


class ModelSize(Record):
    """The base's parameters, counted from its config."""

    parameters: int
    rows: int
    width: int
    row_parameters: int
    """What one more token id adds."""
    tied: bool
    body_parameters: int
    """Those that decoding one token reads, besides the head."""
    bytes_per_parameter: int


class Price(Record):
    """What the larger vocabulary costs in parameters and memory, and its estimated effect on decoding speed."""

    added_parameters: int
    parameter_growth: float
    added_bytes: int
    estimated_speedup: float
    """Target text decoded in a given time, over the base's."""
    estimated_other_speedup: float
    """The same for text that takes as many tokens as before."""


class TokenStudy(Report):
    """How the base and the extended tokenizer cut the evaluation text, and the base's size."""

    before: TokenUse
    after: TokenUse
    model_size: ModelSize | None


class RunDetails(Record):
    """What `report.html` shows of a run besides its figures."""

    model_id: str
    language: str
    method: str
    engine: str
    study: TokenStudy
    price: Price | None
    verification: CheckReport | None
    lineage: dict[str, str]
    facts: RunFacts | None = None


class TrainedReport(Report):
    """A trained version, and how it scores against its parent and the original base."""

    model_uri: str
    parent: str
    alias: str | None
    """None if it did not pass its gates."""
    new_version: bool
    bpb: dict[str, dict[str, float]]
    """By text, the bits per byte of `base` (if it could be loaded), any `control`, `parent` and `trained`."""
    token_reduction: dict[str, float]
    """By text, the share of the base's tokens that the extended tokenizer saves."""
    warnings: list[str]
    mlflow_run_id: str
    report_uri: str
    lineage: dict[str, str]
    texts: dict[str, Role]
    gates: CheckReport
    facts: RunFacts
    against_parent: Comparison
    against_base: Comparison | None
    against_control: Comparison | None = None
    """Against the unextended base after the same training, if the run had a control."""
    training: TrainSummary | None = None
    """The recipe and the curves, if `train` made the model."""


class RunReport(Report):
    """What a pipeline run returns: its metrics and gates, and the version that it registered."""

    model_name: str
    version: str
    """Empty if the run stopped at its token gates, and so registered nothing."""
    new_version: bool
    aliases: list[str]
    checkpoint_uri: str
    tracking_uri: str
    mlflow_run_id: str
    headline_metric: Headline
    metrics: dict[str, float]
    gates: CheckReport
    warnings: list[str]
    report_uri: str | None = None
    details: RunDetails | None = None
    texts: dict[str, Role] = {TARGET: "target", RETENTION: "retention"}
    """The role of each evaluation text, by the name that its metrics have."""
    parent: str | None = None
    """The pinned URI of the registered version that was extended, if the base is one."""
    tokenizer_uri: str | None = None
    """The folder of the extended tokenizer, for a run with `tokenizer_only`."""
    comparison: Comparison | None = None
    """The result against the base, with intervals. Reports of 0.1.0 have only the `metrics`."""
    trained: TrainedReport | None = None
    """The version that a `train` block made of the result."""

    @property
    def failed(self) -> bool:
        """Whether the result is unfit to train, or to use after training. No better than `ready` is no failure."""
        return bool(self.faults)

    @property
    def faults(self) -> list[Check]:
        """The gates that it failed, before training or after."""
        return [*self.gates.faults, *(self.trained.gates.faults if self.trained else [])]


class TextPair(Record):
    """Two models' tokens and bits per byte on one text, each in the order A, B."""

    tokens: list[int]
    bpb: list[float]


class CompareReport(Report):
    """What `compare` returns, and writes as `comparison.json`."""

    models: list[str]
    choice: Literal["A", "B", "either"]
    differences: list[Difference]
    """The clear ones, on which the choice rests."""
    texts: dict[str, TextPair]
    comparison: Comparison
    facts: RunFacts
    report_uri: str


class TextProof(Record):
    """How many passages of a text were tokenized by both programs, and how many of them got other ids."""

    passages: int
    mismatches: int


class ExportReport(Report):
    """What `export` returns: the file, and the proof that it gives the model's ids."""

    model: str
    output: str
    size_bytes: int
    quantize: str | None
    pattern: str | None
    """The built-in pattern that tokext named, if it named one."""
    texts: dict[str, TextProof]
    warnings: list[str]


class StoredCheckpoint(Record):
    """A copy of a checkpoint that `clean` found, with the reason to keep it if there is one."""

    kind: Literal["version", "artifact", "run", "token_files"]
    """A version's files, a checkpoint in ZenML's store, an MLflow run that is open or has no version, or tokens."""
    name: str
    location: str
    size_bytes: int
    kept_because: str | None


class CleanReport(Report):
    """What `clean` returns: the stored checkpoints, and the space that deleting the unneeded ones frees."""

    deleted: bool
    """False for a dry run."""
    freed_bytes: int
    """What deleting frees. Hard-linked weights count once, and only if their last link goes."""
    checkpoints: list[StoredCheckpoint]


class Fingerprint(Report):
    """An input from outside the pipeline: a digest of its contents, and the keys that find exactly those again."""

    digest: str
    pinned: dict[str, Any]
    checksums: list[str] = []
    """Of a corpus's files, so that a step can check only those that it read."""
    file_stamps: dict[str, tuple[int, int, str]] = {}
    """Each local corpus file's size, change time and checksum, so that a step hashes only what has been touched."""
    stamp: str | None = None
    """Of a local model's file sizes and change times, so that a step can check it without hashing the weights."""

    @property
    def model(self) -> ModelRef:
        """The pinned model, for a model's fingerprint."""
        return ModelRef(**self.pinned)
