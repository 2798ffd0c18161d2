"""Replay text: what the base writes when left to itself, and what the user adds to that.

It is text in which special tokens are meant as such, so one sample serves any vocabulary that is made from the base.
"""

import logging
import math
import random
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

from tokext.artifacts import Documents, ModelRef
from tokext.checkpoint.pretrained import kernel_downloads
from tokext.config.corpus import SCORING_DOC_CAP, CorpusConfig
from tokext.config.train import TrainOptions
from tokext.corpus.holdout import sample_training_text, unscored_documents
from tokext.corpus.reader import Corpus
from tokext.corpus.records import Chat
from tokext.inference.generation import Generator
from tokext.inference.loading import CheckedModel, check_model, with_finite_logits
from tokext.inference.placement import choose_placement
from tokext.languages import Language, profiles, resolve_language
from tokext.languages.scripts import letters_in, script_name
from tokext.token_files.manifest import TokenFiles
from tokext.tokenizer.as_written import load_as_written
from tokext.tokenizer.chats import ChatTemplate
from tokext.tokenizer.load import LoadedTokenizer

logger = logging.getLogger(__name__)

# Shares of the tokens. From its start token alone, a base writes next to nothing but its main language and code.
_CHAT_SHARE, _OTHER_SCRIPTS_SHARE = 0.4, 0.55
# A sample's tokens, in a small and in a large request.
_SHORT, _LONG, _SMALL_REQUEST = 128, 512, 2**16
_BATCH = 64
_FEWEST_TOKENS = 256
# A script with fewer tokens than this is opened with its first letters too.
_FEW_TOKENS, _FIRST_LETTERS = 10, 48
_CHARS_PER_TOKEN, _MOST_CHARS = 5, 50_000_000
_MOST_TARGET_SHARE = 0.05
_PLACEHOLDER = "\ue000"


class ReplayRequest(NamedTuple):
    """All that the written text depends on, besides the base."""

    tokens: int
    start_token: str
    """What stands before a document in the token files."""


def replay_tokens(options: TrainOptions, files: Sequence[TokenFiles]) -> int:
    """About how many tokens a run replays."""
    budget, share = options.tokens or sum(each.tokens for each in files), options.replay.share
    return math.ceil(budget * share / (1 - share))


def written_tokens(options: TrainOptions, files: Sequence[TokenFiles]) -> int:
    """How much the base is to write. It is a power of two, so that like budgets find one sample in the cache."""
    if not options.replay.share:
        return 0
    needed = max(replay_tokens(options, files) // (1 + len(options.replay.corpora)), _FEWEST_TOKENS)
    return min(2 ** math.ceil(math.log2(needed)), options.replay.max_written_tokens)


def write_replay(model: ModelRef, request: ReplayRequest, device: str, new_ids: Sequence[int] = ()) -> list[str]:
    """About `request.tokens` of the model's own text, in which it uses none of the `new_ids`."""
    if not request.tokens:
        return []
    checked, placement = check_model(model, load_as_written(model)), choose_placement(device)
    logger.info("The base writes about %s tokens of replay text.", f"{request.tokens:,}")
    progress = tqdm(total=request.tokens, desc="Writing replay text", unit=" tokens", disable=None, leave=False)
    with progress, kernel_downloads(False), torch.random.fork_rng():
        torch.manual_seed(0)
        texts = _Writer(checked, with_finite_logits(checked.load(placement)), request, new_ids, progress).write()
    placement.release()
    return texts


class _Writer:
    """Samples from a model at temperature 1: documents, text in each other script, and chats if it has a template."""

    def __init__(
        self, checked: CheckedModel, model: Any, request: ReplayRequest, new_ids: Sequence[int], progress: tqdm
    ) -> None:
        self._generator, self._request, self._progress = Generator(checked, model), request, progress
        self._tokenizer, self._bpe = checked.tokenizer.hf, checked.tokenizer.bpe
        self._template, self._random = self._generator.template, random.Random(0)
        self._length = min(_SHORT if request.tokens <= _SMALL_REQUEST else _LONG, (checked.context or 4 * _LONG) // 4)
        self._is_allowed = self._generator.has_text.clone()
        self._is_allowed[list(new_ids)] = False
        self._generator.end_ids.append(self._bpe.ids[request.start_token])

    def write(self) -> list[str]:
        tokens, texts = self._request.tokens, []
        if self._tokenizer.chat_template:
            texts += self._chats(math.ceil(tokens * _CHAT_SHARE / self._length))
            tokens = round(tokens * (1 - _CHAT_SHARE))
        count = math.ceil(tokens * (1 - _OTHER_SCRIPTS_SHARE) / self._length)
        documents = self._continued([self._request.start_token] * count, self._length)
        documents += self._other_scripts(math.ceil(2 * tokens * _OTHER_SCRIPTS_SHARE / self._length))
        return texts + [self._request.start_token + self._up_to_special(text) for text in documents]

    def _chats(self, count: int) -> list[str]:
        """The model writes the user's turn, given only what the template puts before one, and then answers it."""
        before = self._template.render([{"role": "user", "content": _PLACEHOLDER}]).partition(_PLACEHOLDER)[0]
        questions = map(self._up_to_special, self._continued([before] * count, self._length // 2))
        prompts = [self._template.render([{"role": "user", "content": each}], invite_answer=True) for each in questions]
        return [prompt + answer for prompt, answer in zip(prompts, self._continued(prompts, self._length), strict=True)]

    def _other_scripts(self, count: int) -> list[str]:
        """Short texts that open with a letter outside ASCII and keep to its script, which a weak model would leave."""
        tokens = self._tokens_by_script()
        openings = {script: [self._text([id_]).strip() for id_ in ids] for script, ids in tokens.items()}
        openings["latin"] = [text for text in openings.get("latin", []) if not text.isascii()]
        for script, letters in _letters_by_script().items():
            if len(openings.setdefault(script, [])) < _FEW_TOKENS:
                openings[script] += letters
        # The vocabulary shows how much of each script the base has seen.
        weights = [math.sqrt(len(tokens.get(script, ())) + 1) for script in openings]
        weights[list(openings).index("latin")] = math.sqrt(len(openings["latin"]))
        scripts = self._random.choices(list(openings), weights, k=count)
        has_letters = torch.zeros_like(self._is_allowed)
        has_letters[[id_ for ids in tokens.values() for id_ in ids]] = True

        @cache
        def allowed_in(script: str) -> Tensor:
            allowed = self._is_allowed & ~has_letters
            allowed[tokens.get(script, [])] = True
            return allowed

        starts = [self._random.choice(openings[script]) for script in scripts]
        prompts = [self._request.start_token + start for start in starts]
        rests = self._continued(prompts, self._length // 2, list(map(allowed_in, scripts)))
        return [start + rest for start, rest in zip(starts, rests, strict=True)]

    def _tokens_by_script(self) -> dict[str, list[int]]:
        """The ids that hold a whole letter, by the script of their first."""
        tokens, name_of = defaultdict(list), cache(script_name)
        for id_ in self._is_allowed.nonzero().flatten().tolist():
            letter = next(filter(str.isalpha, self._bpe.token_bytes(id_).decode(errors="ignore")), None)
            if letter and id_ not in self._bpe.added:
                tokens[name_of(letter)].append(id_)
        return dict(tokens)

    def _continued(self, prompts: list[str], length: int, allowed: list[Tensor] | None = None) -> list[str]:
        """For each prompt, up to `length` further tokens as text, among those that are `allowed` for it."""
        allowed, texts = allowed or [self._is_allowed] * len(prompts), []
        for first in range(0, len(prompts), _BATCH):
            rows = list(map(self._template.encode, prompts[first : first + _BATCH]))
            for ids in self._generator.generate(rows, length, allowed[first : first + _BATCH]):
                texts.append(self._text(ids))
                self._progress.update(len(ids))
        return texts

    def _text(self, ids: list[int]) -> str:
        """The text of ids, without any broken character."""
        return b"".join(map(self._bpe.token_bytes, ids)).decode(errors="ignore")

    def _up_to_special(self, text: str) -> str:
        return self._template.special_token.split(text, maxsplit=1)[0]


def _letters_by_script() -> dict[str, list[str]]:
    """The first letters outside ASCII of each script that a language profile has."""
    found: dict[str, list[str]] = {}
    for name in profiles():
        for script in resolve_language(name).scripts:
            letters = [letter for letter in letters_in(script.alphabet) if letter.isalpha() and not letter.isascii()]
            if letters:
                found.setdefault(script_name(letters[0]), letters[:_FIRST_LETTERS])
    return found


def without_target(texts: list[str], language: Language) -> list[str]:
    """The texts that are not in the target language, where the base's predictions are what training is to replace."""
    if not language.has_own_script:
        return texts
    letter = re.compile(f"[{language.letters_class}]")
    outside_ascii = [[each for each in letter.findall(text) if not each.isascii()] for text in texts]
    return [text for text, own in zip(texts, outside_ascii, strict=True) if len(own) <= _MOST_TARGET_SHARE * len(text)]


def given_replay(
    corpus: CorpusConfig, tokenizer: LoadedTokenizer, start_token: str, tokens: int, scored: Mapping[str, Documents]
) -> list[str]:
    """About `tokens` of a user's corpus, without the scored documents, in the form of the written text."""
    documents = unscored_documents(Corpus(corpus, SCORING_DOC_CAP), scored.values())
    template, texts = ChatTemplate(tokenizer.hf), []
    for text in sample_training_text(documents, (), min(tokens * _CHARS_PER_TOKEN, _MOST_CHARS)):
        if isinstance(text, Chat) and tokenizer.hf.chat_template and not template.special_token.search(text):
            texts.append(template.render(text.turns))
        else:  # cut where it spells a special token, which would otherwise become one
            texts += [start_token + part for part in template.special_token.split(text) if part]
    return texts
