"""Keeping the new tokens out of the languages to keep, once the rows are fitted.

What the fit leaves there is in rare states, such as the middle of a name, that its own retention text didn't hold. One
vector added to all the output rows moves the odds of a new token against an old one, and nothing else. So finding it is
a logistic regression, which can afford much more text.
"""

import logging
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from tokext.stages.init_embeddings.calibrated.frozen import FrozenModel
from tokext.stages.init_embeddings.calibrated.text import TokenStream

logger = logging.getLogger(__name__)

# A quarter of what the default gate allows, since text of another kind can leak three times as much.
_MOST_LEAK = 0.0025
# For each check, the steps of fresh text from each corpus. All but the last may be followed by a correction.
_CHECK_STEPS = (4, 8, 12, 12, 12)
TARGET_STEPS = 16
"""The steps of target text that a correction must leave as they are."""
_RETENTION_WEIGHT = 64.0
_RIDGE = 0.02


@dataclass(frozen=True)
class States:
    """Hidden states, with the log-sum-exp of their old logits and whether a new token follows."""

    states: Tensor
    old_totals: Tensor
    is_new: Tensor

    def odds(self, model: FrozenModel, rows: Tensor) -> Tensor:
        """The log odds of a new token against an old one."""
        return model.new_logits(self.states, rows).logsumexp(1) - self.old_totals


def steps_kept(corpora: int) -> int:
    """The most steps whose hidden states `hold_retention` holds at once."""
    return TARGET_STEPS + corpora * sum(_CHECK_STEPS)


@torch.no_grad()
def hold_retention(
    model: FrozenModel,
    stream: TokenStream,
    target: list[States],
    rows: tuple[Tensor | None, Tensor],
    whiten: Tensor,
    step_tokens: int,
) -> Tensor:
    """The output rows, shifted until the new tokens add little to the loss on fresh text of each retention corpus.

    That added loss is the leak. `rows` are the input and the output rows; a tied model has None for the former.
    """
    inputs, outputs = rows
    seen: list[States] = []
    for done, steps in enumerate(_CHECK_STEPS):
        leaks, losses = np.zeros((2, stream.corpora))
        for _ in range(steps * stream.corpora):
            positions = stream.draw(step_tokens)
            states = model.states(stream.inputs(positions), outputs if inputs is None else inputs)
            old_totals, old = model.old_logits(states, stream.labels(positions))
            batch = States(states, old_totals, model.is_new(stream.following(positions.ravel())))
            seen.append(batch)
            # Where the text holds new tokens, they are owed that much of the probability.
            leak = torch.where(batch.is_new, -1, softplus(batch.odds(model, outputs)))
            loss = torch.where(batch.is_new, 0, old_totals - old[:, 0])
            for totals, values in ((leaks, leak), (losses, loss)):
                np.add.at(totals, stream.corpus_of(positions.ravel()), values.cpu().numpy())
        worst = float((leaks / losses.clip(min=1)).max())
        logger.info("The new tokens add at most %.2f%% to the loss on a retention corpus.", 100 * worst)
        if worst <= _MOST_LEAK:
            return outputs
        if done + 1 < len(_CHECK_STEPS):
            weight = _RETENTION_WEIGHT * 2**done * stream.corpora
            outputs = outputs + _shift(model, outputs, whiten, [(1, target), (weight, seen)])
    logger.warning("The new tokens still add %.1f%% to a retention loss. Give more retention text.", 100 * worst)
    return outputs


def _shift(model: FrozenModel, rows: Tensor, whiten: Tensor, texts: list[tuple[float, list[States]]]) -> Tensor:
    """The vector that, added to all `rows`, best tells whether a new token follows in the weighted `texts`."""
    terms = []
    for weight, batches in texts:
        signs = torch.cat([1 - 2 * batch.is_new.float() for batch in batches])
        odds = torch.cat([batch.odds(model, rows) for batch in batches])
        terms.append((weight, signs, odds, batches))
    shift = torch.zeros_like(rows[0], requires_grad=True)
    optimizer = torch.optim.LBFGS([shift], max_iter=40, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        total = _RIDGE * shift.square().sum()
        # Whitening the shift in place of the states saves a copy of them all.
        vector = whiten @ shift
        for weight, signs, odds, batches in terms:
            changes = torch.cat([batch.states @ vector for batch in batches])
            total = total + weight * softplus(signs * (odds + changes)).mean()
        total.backward()
        return total

    optimizer.step(loss)
    return model.product_change(shift @ whiten)
