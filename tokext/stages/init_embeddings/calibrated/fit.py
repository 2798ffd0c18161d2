"""The fit. Each step runs fresh text through the model for the input rows, then replays states for the output rows."""

import logging
import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from tokext.errors import TokextError
from tokext.inference.placement import upload
from tokext.stages.init_embeddings.calibrated.frozen import FrozenModel
from tokext.stages.init_embeddings.calibrated.retention import TARGET_STEPS, States, hold_retention
from tokext.stages.init_embeddings.calibrated.rows import InputRows, OutputRows, PieceRows
from tokext.stages.init_embeddings.calibrated.text import Continuations, Ints, TokenStream
from tokext.stages.init_embeddings.context import TokenMatrix

logger = logging.getLogger(__name__)

STEP_TOKENS = 512
TARGET_WINDOW = 256
_REPLAYS_PER_STEP = 2
# The states in one replay, for each token of a step.
_REPLAYED_PER_TOKEN = 2
REPLAY_SLOTS = 2**16
_TARGET_PER_RETENTION = 4
_RETENTION_WEIGHT = 4.0
# A passage's first token has no context to tell the language by, so what the target text gains there, all others lose.
_OPENING_WEIGHT = 0.1
_BORROWED_SHARE = 0.7
# A token that the budget is expected to hold this often moves at 0.7 of the full step size.
_WELL_SEEN = 20
_STATES_PER_DIMENSION = 6
_CHECKS = 5
_CHECK_STEPS = 4
_PATIENCE = 2
# Weights on the mean, the first and the last piece. A token is predicted as its first piece is, and read as its last.
_INPUT_MIX, _OUTPUT_MIX, _TIED_MIX = (0.5, 0.0, 0.5), (0.15, 0.3, 0.0), (0.2, 0.3, 0.3)
# Where the new tokens' log odds against the old tokens' start, on retention text.
_RETENTION_ODDS = -10.0


@dataclass(frozen=True)
class FitTexts:
    """The fit's text: target text for training, more of it for early stopping, and text in the languages to keep."""

    target: TokenStream
    held_out: TokenStream
    retention: TokenStream


class ReplayBuffer:
    """A ring buffer of hidden states, from which output rows learn again without running the model."""

    def __init__(self, random: np.random.Generator) -> None:
        self._random = random
        self._added = 0
        self._positions = np.empty(REPLAY_SLOTS, np.int64)

    def add(self, positions: Ints, states: Tensor, old_totals: Tensor) -> None:
        """Store states with their `old_totals`: the log-sum-exp of the old logits, all that the loss needs of those."""
        if not self._added:
            self._states = states.new_empty(REPLAY_SLOTS, states.shape[1])
            self._old_totals = states.new_empty(REPLAY_SLOTS)
        slots = (self._added + np.arange(positions.size)) % REPLAY_SLOTS
        self._positions[slots] = positions.ravel()
        index = upload(torch.from_numpy(slots), states.device)
        self._states[index] = states.detach()
        self._old_totals[index] = old_totals.detach()
        self._added += positions.size

    def held(self) -> tuple[Tensor, Tensor]:
        return self._states[: self._added], self._old_totals[: self._added]

    def draw(self, count: int) -> tuple[Ints, Tensor, Tensor]:
        """A sample of positions, states and totals. Recent ones are likelier, as the input rows keep changing."""
        ages = (1 - np.sqrt(1 - self._random.random(count))) * min(self._added, REPLAY_SLOTS)
        slots = (self._added - 1 - ages.astype(np.int64)) % REPLAY_SLOTS
        index = upload(torch.from_numpy(slots), self._states.device)
        return self._positions[slots], self._states[index], self._old_totals[index]


class RowFit:
    """Adam on the new rows' next-token loss, with early stopping on held-out text."""

    def __init__(
        self,
        model: FrozenModel,
        texts: FitTexts,
        matrices: tuple[TokenMatrix | None, TokenMatrix],
        pieces: list[list[int]],
        counts: Tensor,
        tokens: int,
        step_tokens: int,
        random: np.random.Generator,
    ) -> None:
        """`matrices` are the input's, unless it is tied, and the head's. `counts` are the new tokens' in the text."""
        self._model, self._texts, self._step_tokens = model, texts, step_tokens
        self.tokens_run = 0
        self._steps = math.ceil(tokens / step_tokens)
        self._continuations = Continuations(texts.target, _BORROWED_SHARE, random)
        self._target, self._retention = ReplayBuffer(random), ReplayBuffer(random)
        self._checked = texts.held_out.draw(min(_CHECK_STEPS * step_tokens, len(texts.held_out.ids)))

        counts = counts.to(model.device) + 0.5
        expected = counts * min(1, tokens / len(texts.target.ids))
        step_scale = (expected / (expected + _WELL_SEEN)).sqrt()[:, None]
        input_matrix, output_matrix = matrices
        piece_rows = PieceRows.of(output_matrix, pieces, model.device)
        self._inputs: InputRows | None = None
        if input_matrix:
            own = PieceRows.of(input_matrix, pieces, model.device)
            input_rows = input_matrix.correct_norms(own.mixed(_INPUT_MIX).cpu(), prefer_target=False).to(model.device)
            self._inputs = InputRows(input_rows, own, step_scale)
            output_rows = piece_rows.mixed(_OUTPUT_MIX)
        else:
            input_rows = output_rows = piece_rows.mixed(_TIED_MIX)

        for _ in range(math.ceil(_STATES_PER_DIMENSION * output_matrix.width / step_tokens)):
            self._remember(texts.target, self._target, input_rows)
            self._remember(texts.retention, self._retention, input_rows)
        target_states, target_totals = self._target.held()
        other_states, other_totals = self._retention.held()
        target_odds = (counts.sum() / (len(texts.target.ids) - counts.sum()).clamp(min=1)).log()
        wanted = model.product_for(torch.cat([target_totals + target_odds, other_totals + _RETENTION_ODDS]))
        states = _finite(torch.cat([target_states, other_states]))
        log_shares = (counts / counts.sum()).log()
        levels = model.product_change(log_shares)
        self._outputs = OutputRows(output_rows, piece_rows, step_scale, states, wanted, levels, tied=not input_matrix)

        groups = [group for rows in (self._inputs, self._outputs) if rows for group in rows.parameter_groups()]
        self._optimizer = torch.optim.Adam(groups, betas=(0.9, 0.99), fused=model.device.type == "cuda" or None)
        self._schedule = torch.optim.lr_scheduler.LinearLR(self._optimizer, 1, 0, self._steps)

    def run(self) -> tuple[Tensor, Tensor]:
        """The input and output rows, learned and then kept out of the retention text."""
        inputs, outputs = (rows.to(self._model.device) for rows in self.learn())
        self._optimizer.state.clear()
        target = []
        for _ in range(TARGET_STEPS):
            positions, states, old_totals = self._target.draw(self._step_tokens)
            target.append(States(states, old_totals, self._model.is_new(self._texts.target.following(positions))))
        tied = self._inputs is None
        rows = (None if tied else inputs, outputs)
        whiten = self._outputs.whiten
        outputs = _finite(hold_retention(self._model, self._texts.retention, target, rows, whiten, self._step_tokens))
        if tied:
            inputs = outputs
        return inputs.cpu(), outputs.cpu()

    def learn(self) -> list[Tensor]:
        """The input and output rows that did best on the held-out text."""
        start = best = self._held_out_loss(*self._current())
        best_rows = [rows.cpu() for rows in self._current()]
        best_step = checks_since = 0
        check_at = {math.ceil(self._steps * check / _CHECKS) for check in range(1, _CHECKS + 1)}
        total = self._steps * self._step_tokens
        with tqdm(total=total, desc="Calibrating", unit=" tokens", disable=None) as progress:
            for step in range(1, self._steps + 1):
                self._step(with_retention=step % _TARGET_PER_RETENTION == 0)
                progress.update(self._step_tokens)
                self.tokens_run += self._step_tokens
                if step not in check_at:
                    continue
                loss = self._held_out_loss(*self._current())
                logger.info("Held-out loss after %s tokens: %.3f.", f"{self.tokens_run:,}", loss)
                if loss < best:
                    best, best_step = loss, step
                    best_rows = [rows.cpu() for rows in self._current()]
                    checks_since = 0
                else:
                    checks_since += 1
                if checks_since == _PATIENCE:
                    logger.info("Stopping early. More text in `calibrated.corpus` would let the fit go further.")
                    break
        kept = f"{best_step * self._step_tokens:,}"
        logger.info("Keeping the rows after %s tokens: held-out loss %.3f, from %.3f.", kept, best, start)
        return best_rows

    def _step(self, with_retention: bool) -> None:
        input_rows, output_rows = self._current()
        if with_retention:
            self._remember(self._texts.retention, self._retention, input_rows)
        gradient = self._input_gradient(input_rows.detach(), output_rows)
        del input_rows, output_rows
        for replay in range(_REPLAYS_PER_STEP):
            self._optimizer.zero_grad()
            rows = self._outputs()
            loss = self._replay_loss(rows)
            if not self._inputs:
                # A tied row answers to both of its uses in every update, or the cheap one would win.
                loss = loss + (rows * gradient).sum()
            elif replay == 0:
                loss = loss + (self._inputs() * gradient).sum()
            loss.backward()
            self._optimizer.step()
        self._schedule.step()

    def _input_gradient(self, input_rows: Tensor, output_rows: Tensor) -> Tensor:
        """The input rows' gradient on fresh target text, whose states are stored for replay."""
        model, stream = self._model, self._texts.target
        positions = stream.draw(self._step_tokens)
        states = model.states(stream.inputs(positions), input_rows.requires_grad_())
        labels = self._continuations.labels(positions)
        totals, old = model.old_logits(states, labels)
        self._target.add(positions, states, totals)
        losses = model.losses(labels, model.new_logits(states, output_rows), totals, old)
        return torch.autograd.grad(losses.mean(), input_rows)[0]

    def _replay_loss(self, rows: Tensor) -> Tensor:
        """The output rows' weighted loss on stored states of the target and the retention text."""
        model, texts = self._model, self._texts
        count = _REPLAYED_PER_TOKEN * self._step_tokens
        positions, states, totals = self._target.draw(count)
        target = model.losses(self._continuations.labels(positions), model.new_logits(states, rows), totals)
        is_opening = upload(torch.from_numpy(texts.target.ids[positions] == texts.target.start_id), model.device)
        positions, states, totals = self._retention.draw(count // _TARGET_PER_RETENTION)
        retention = model.losses(texts.retention.labels(positions), model.new_logits(states, rows), totals)
        weighted = torch.where(is_opening, target * _OPENING_WEIGHT, target).sum() + _RETENTION_WEIGHT * retention.sum()
        return weighted / count

    @torch.no_grad()
    def _current(self) -> tuple[Tensor, Tensor]:
        """The input and output rows under the present parameters."""
        output_rows = self._outputs()
        if self._inputs is None:
            return output_rows, output_rows
        return self._inputs(), output_rows

    @torch.no_grad()
    def _remember(self, stream: TokenStream, replay: ReplayBuffer, input_rows: Tensor) -> None:
        positions = stream.draw(self._step_tokens)
        states = self._model.states(stream.inputs(positions), input_rows)
        replay.add(positions, states, self._model.old_logits(states)[0])

    @torch.no_grad()
    def _held_out_loss(self, input_rows: Tensor, output_rows: Tensor) -> float:
        model, stream = self._model, self._texts.held_out

        def losses(positions: Ints) -> Tensor:
            states = model.states(stream.inputs(positions), input_rows)
            labels = stream.labels(positions)
            return model.losses(labels, model.new_logits(states, output_rows), *model.old_logits(states, labels))

        batches = np.array_split(self._checked, math.ceil(self._checked.size / self._step_tokens))
        return float(_finite(torch.cat([losses(positions) for positions in batches])).mean())


def _finite(values: Tensor) -> Tensor:
    if not values.isfinite().all():
        raise TokextError("non_finite_rows", "the fit met an infinite or NaN value", "Check the base's weights.")
    return values
