"""The recipe of a run: what the user set, and for the rest what suits the model and the budget.

The rules are fitted to two points: SmolLM2-135M on 60,000 tokens, where they were measured, and the rates that
Nemotron's guidebook gives for a 30B model on billions.
"""

import math

from torch import Tensor

from tokext.config.train import TrainOptions
from tokext.formats.training import Recipe

_SMALL_BUDGET, _SMALL_STEPS, _SMALL_WIDTH = 60_000, 120, 576
_LAYER_RATES = {"outer": 1.5e-4, "all": 1e-4, "none": 0.0}
_ROWS_RATE = 0.015
"""As a share of the typical value in a row, which differs tenfold between models."""
_SHORTEST, _LONGEST = 128, 2048
_SAMPLED_ROWS = 4096


def step_shape(options: TrainOptions, budget: int, longest: int) -> tuple[int, int]:
    """The tokens in a sequence, which are at most `longest` unless the user sets them, and the sequences in a step."""
    # A larger budget goes mostly into larger steps: 120 steps of 500 tokens grow to 2,200 of 450,000 at a billion.
    step_tokens = budget / (_SMALL_STEPS * (budget / _SMALL_BUDGET) ** 0.3)
    length = options.sequence_length
    if not length:
        length = min(max(2 ** round(math.log2(step_tokens / 2)), _SHORTEST), _LONGEST, longest, budget)
    share = options.replay.share
    return length, options.batch_size or max(round(step_tokens / length / (1 - share)), 2 if share else 1)


def choose_recipe(options: TrainOptions, head: Tensor, corpus_tokens: int, longest: int) -> Recipe:
    """The recipe for a model with this `head` and a corpus, from which sequences of `longest` tokens can be taken."""
    budget, share = options.tokens or corpus_tokens, options.replay.share
    length, batch_size = step_shape(options, budget, longest)
    replayed = min(max(round(share * batch_size), 1), batch_size - 1) if share else 0
    sequences = max(budget // length, 1)
    steps = math.ceil(sequences / (batch_size - replayed))
    patience = min((_SMALL_STEPS / steps) ** 0.25, 1)
    typical_value = float(head[:_SAMPLED_ROWS].float().square().mean(1).median().sqrt())
    layer_rate = _LAYER_RATES[options.layers] * min(_SMALL_WIDTH / head.shape[1], 1) * patience
    return Recipe(
        layers=options.layers,
        learning_rate=options.learning_rate or _rounded(layer_rate),
        new_rows_learning_rate=options.new_rows_learning_rate or _rounded(_ROWS_RATE * typical_value * patience),
        sequence_length=length,
        batch_size=batch_size,
        replay_sequences=replayed,
        sequences=sequences,
        steps=steps,
        warmup_steps=steps // 20,
        decay_steps=steps // 2,
        seed=options.seed,
    )


def _rounded(rate: float) -> float:
    return float(f"{rate:.2g}")
