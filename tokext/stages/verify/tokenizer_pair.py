"""The two tokenizers as `AutoTokenizer` gives them, and what several checks derive from them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from tokext.artifacts import IdRemap, ModelRef
from tokext.checkpoint.respelling import Respeller
from tokext.config.verify import VerifyConfig
from tokext.formats import read_json
from tokext.stages.verify.findings import Finding, attempt, quoted
from tokext.stages.verify.lineage import Lineage, trace_lineage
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
