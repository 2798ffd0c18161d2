"""The subject of the tokenizer checks: the two tokenizers, and which base token became which extended one.

That lineage is worked out from the tokens' strings. `replace` may remove a token and then learn it again. Such a token
is new, although the base has its string: it stands after the survivors, and its row is initialized.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from tokext.artifacts import IdRemap, ModelRef
from tokext.checkpoint.respelling import Respeller
from tokext.checkpoint.row_plan import stay_in_place
from tokext.config.verify import VerifyConfig
from tokext.formats import read_json
from tokext.stages.verify.findings import Finding, attempt, quoted
from tokext.tokenizer.as_written import tokenizer_file
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.comparison import AWKWARD_TEXTS
from tokext.tokenizer.load import TOKENIZER_CONFIG, LoadedTokenizer, read_id_remap

_TEST_LINES = 2000
# Retention text is English as a rule, and shows nothing of how marks and other scripts fare.
_SCRIPT_SAMPLES = (
    *("हिन्दी विकिपीडिया", "বাংলা ভাষার বই", "ਪੰਜਾਬੀ ਬੋਲੀ", "ગુજરાતી ભાષા", "ଓଡ଼ିଆ ଭାଷା", "தமிழ் மொழி", "తెలుగు భాష"),
    *("ಕನ್ನಡ ಭಾಷೆ", "മലയാളം വാക്കുകൾ", "සිංහල භාෂාව", "ภาษาไทยที่นี่", "ພາສາລາວທີ່ນີ້", "ភាសាខ្មែរ", "မြန်မာဘာသာ"),
    *("བོད་ཀྱི་སྐད་ཡིག", "اَللُّغَةُ العَرَبِيَّة", "עִבְרִית חֲדָשָׁה", "Українська мова", "Ελληνική γλώσσα", "አማርኛ ቋንቋ"),
    *("汉语，中文。", "ひらがなとカタカナ", "한국어 문장", "Tiếng Việt", "Tie\u0302\u0301ng Vie\u0323\u0302t"),
    "It's 12345.67, isn't it?  I'LL see 'The' McDonald's iPhone (v2)...\n\n\t  http://a.b/c?d=e_f\n/g  ",
)


@dataclass(frozen=True)
class Lineage:
    """The base's tokens that survive in an extended tokenizer, and the faults in how they are numbered."""

    survivors: dict[int, int]
    """Old id to new id."""
    faults: list[str]
    uncertain: frozenset[str] = frozenset()
    """Tokens that fit both as the last survivors and as the first to be learned again. They count as new."""


def trace_lineage(base: Bpe, extended: Bpe, stated: IdRemap | None) -> Lineage:
    """The lineage that the tokens show. The `stated` map is believed only if their strings bear it out."""
    if stated and not remap_faults(base, extended, stated):
        return Lineage(stated.new_ids, _lost_essentials(base, extended))
    by_string = _by_string(base, extended)
    ordered = _ordered_prefix(base, extended)
    displaced = _displaced(base, by_string, ordered)
    certain = _without_relearned_tail(base, ordered)
    # A base with few tokens in the script may have them all learned again. Then only the closed gaps show a replace.
    if len(by_string) == len(base) and (displaced or all(old == new for old, new in certain.items())):
        return Lineage(by_string, [_moved(base, old, new) for old, new in by_string.items() if old != new])
    if displaced and stay_in_place(by_string, len(extended)):
        return Lineage(by_string, _lost_essentials(base, extended))
    if displaced:
        faults = [f"survivors are not dense and in order: {_moved(base, old, by_string[old])}" for old in displaced]
        gone_blocks = _blocks_outside(base, by_string)
        kept = {old: new for old, new in by_string.items() if old in ordered or not _blocks(base, old) & gone_blocks}
        return Lineage(kept, _lost_essentials(base, extended) + faults)
    uncertain = frozenset(base.tokens[old] for old in ordered if old not in certain)
    return Lineage(certain, _lost_essentials(base, extended), uncertain)


def remap_faults(base: Bpe, extended: Bpe, stated: IdRemap) -> list[str]:
    """The ways in which a stated map of old ids to new ones disagrees with the tokens.

    Survivors are dense and in order, as under `replace`, or else keep every id that they can, as under `vocab_size`.
    """
    faults, stay = [], stay_in_place(stated.new_ids, len(extended))
    for place, (old, new) in enumerate(sorted(stated.new_ids.items())):
        if not (0 <= old < len(base) and 0 <= new < len(extended)):
            faults.append(f"it maps {old} to {new}, and one of the two names no token")
        elif base.tokens[old] != extended.tokens[new]:
            faults.append(f"it maps {old} ({quoted(base.tokens[old])}) to {new} ({quoted(extended.tokens[new])})")
        elif new != place and not stay:
            faults.append(f"it maps {old} to {new}, where dense and ordered survivors would have {place}")
    left_out = _displaced(base, _by_string(base, extended), stated.new_ids)
    return [f"it leaves out {old} ({quoted(base.tokens[old])}), which survives" for old in left_out] + faults


def _by_string(base: Bpe, extended: Bpe) -> dict[int, int]:
    return {old: extended.ids[token] for old, token in enumerate(base.tokens) if token in extended.ids}


def _ordered_prefix(base: Bpe, extended: Bpe) -> dict[int, int]:
    """The leading tokens that come from the base in the base's order."""
    ordered: dict[int, int] = {}
    previous = -1
    for new, token in enumerate(extended.tokens):
        old = base.ids.get(token, -1)
        if old <= previous:
            break
        ordered[old] = new
        previous = old
    return ordered


def _without_relearned_tail(base: Bpe, ordered: dict[int, int]) -> dict[int, int]:
    """`ordered` without its last tokens in a pruned script, since those may have been removed and learned again."""
    pruned_blocks = _blocks_outside(base, ordered)
    certain = dict(ordered)
    for old in reversed(ordered):
        if base.is_special(old) or not _blocks(base, old) & pruned_blocks:
            break
        del certain[old]
    return certain


def _displaced(base: Bpe, by_string: dict[int, int], survivors: dict[int, int]) -> list[int]:
    """Base tokens that are present but not among `survivors`, and that pruning can't account for."""
    prunes_ascii = any(base.token_bytes(old).isascii() for old in range(len(base)) if old not in by_string)
    return [
        old
        for old in by_string
        if old not in survivors and (_is_essential(base, old) or (base.token_bytes(old).isascii() and not prunes_ascii))
    ]


def _is_essential(base: Bpe, id_: int) -> bool:
    return base.is_special(id_) or len(base.token_bytes(id_)) == 1


def _lost_essentials(base: Bpe, extended: Bpe) -> list[str]:
    faults = []
    for old, token in enumerate(base.tokens):
        if token not in extended.ids and _is_essential(base, old):
            kind = "special" if base.is_special(old) else "single-byte"
            faults.append(f"the {kind} token {quoted(token)} is gone")
    return faults


def _blocks(base: Bpe, id_: int) -> set[int]:
    """The runs of 128 code points that the token draws on beyond ASCII: a rough stand-in for its scripts."""
    return {ord(char) >> 7 for char in base.token_bytes(id_).decode(errors="ignore")} - {0}


def _blocks_outside(base: Bpe, kept: dict[int, int]) -> set[int]:
    return {block for old in range(len(base)) if old not in kept for block in _blocks(base, old)}


def _moved(base: Bpe, old: int, new: int) -> str:
    return f"{quoted(base.tokens[old])} moved from {old} to {new}"


@dataclass(frozen=True)
class TokenizerPair:
    """The audited tokenizer and its base: the subject of the tokenizer checks."""

    config: VerifyConfig
    folder: Path
    loaded_base: LoadedTokenizer
    loaded: LoadedTokenizer
    spec: Any
    """The folder's `tokenizer.json` as it is written, or None."""
    retention_lines: list[str]

    @property
    def base_ref(self) -> ModelRef:
        """Where the base's files are."""
        return self.config.model_ref(self.config.base)

    @property
    def base(self) -> Bpe:
        """The base's vocabulary and merges."""
        return self.loaded_base.bpe

    @property
    def extended(self) -> Bpe:
        """The audited tokenizer's vocabulary and merges."""
        return self.loaded.bpe

    @cached_property
    def stated_config(self) -> dict[str, Any]:
        """The folder's `tokenizer_config.json` as it is written; empty if there is none."""
        path = self.folder / TOKENIZER_CONFIG
        return dict(read_json(path)) if path.exists() else {}

    @cached_property
    def base_file(self) -> Tokenizer | None:
        """The base's `tokenizer.json`, which `AutoTokenizer` may have departed from."""
        path = tokenizer_file(self.base_ref)
        return Tokenizer.from_file(str(path)) if path else None

    @cached_property
    def lineage(self) -> Lineage:
        """Which base token became which extended one."""
        stated: IdRemap | Finding | None = attempt(lambda: read_id_remap(self.folder))
        # The `id_remap` check reports a file that can't be read.
        return trace_lineage(self.base, self.extended, None if isinstance(stated, Finding) else stated)

    @cached_property
    def new_ids(self) -> list[int]:
        """The extended tokenizer's ids that no base token became."""
        return sorted(set(range(len(self.extended))) - set(self.lineage.survivors.values()))

    @property
    def vocabulary_changed(self) -> bool:
        """Whether a token was added or removed."""
        return bool(self.new_ids) or len(self.extended) != len(self.base)

    @cached_property
    def respeller(self) -> Respeller:
        """How the audited tokenizer spells what the base's ids spelled."""
        return Respeller(self.base, self.extended, self.lineage.survivors)

    @cached_property
    def new_texts(self) -> dict[int, str]:
        """The whole characters of each new token that isn't special."""
        ids = [id_ for id_ in self.new_ids if not self.extended.is_special(id_)]
        return {id_: self.extended.token_bytes(id_).decode(errors="ignore") for id_ in ids}

    @cached_property
    def test_texts(self) -> list[str]:
        """Text of many kinds, with retention lines from all over the corpus."""
        step = len(self.retention_lines) // _TEST_LINES + 1
        return [*AWKWARD_TEXTS, *_SCRIPT_SAMPLES, *self.retention_lines[::step]]

    def token_at(self, id_: int) -> str | None:
        """The extended tokenizer's token with this id, or None."""
        return self.extended.tokens[id_] if 0 <= id_ < len(self.extended) else None

    def describe(self, id_: int) -> str:
        """An id of the extended tokenizer, with its text."""
        if self.token_at(id_) is None:
            return f"{id_} (no token)"
        text = self.extended.token_bytes(id_)
        try:
            return f"{id_} ({quoted(text.decode())})"
        except UnicodeDecodeError:
            return f"{id_} ({quoted(text)})"
