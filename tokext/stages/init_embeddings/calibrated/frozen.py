"""The base model, made to read and predict the extended vocabulary without being resized."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding, linear

from tokext.checkpoint.row_plan import NEW, RowPlan
from tokext.errors import TokextError
from tokext.inference.footprint import layers_of, recompute_in
from tokext.inference.head import SplitModel, agree, input_scale, logit_rule
from tokext.inference.placement import upload
from tokext.stages.init_embeddings.calibrated.text import Ints, Labels

# The ids whose logits a CPU works on at once. They stay in its cache, where whole rows would go to memory and back.
_CPU_TILE = 1024


def cannot_calibrate(cause: str) -> TokextError:
    """The error for a base whose embedding or head the fit can't stand in for."""
    return TokextError("cannot_calibrate", cause, "Use `method=subword` for this base.")


class FrozenModel:
    """The base's forward pass and loss over the extended vocabulary, with the new rows given as arguments."""

    def __init__(
        self, model: Any, plan: RowPlan, test_ids: Tensor, rows: tuple[Tensor, Tensor], bias: float, device: str = "cpu"
    ) -> None:
        """`rows` are the stored input and output matrices, checked at `test_ids`. `bias` is the new tokens'.

        `device` is where the fit runs. Sharding may have left it none of the model's weights.
        """
        self._split = SplitModel(model.requires_grad_(False))
        if self._split.project is None:
            raise cannot_calibrate(f"{type(model).__name__} has no separable output head")
        self._embed, self._bias = model.get_input_embeddings(), bias
        self._test_ids = test_ids[None].to(model.device)
        with torch.no_grad():
            scale = input_scale(self._embed, self._test_ids, rows[0][test_ids])
            if scale is None:
                raise cannot_calibrate("the model's embedding does more than look up and scale a row")
            old_bias = self._check_head(rows[1][test_ids].float())
            rule = logit_rule(self._split, self._test_ids)
            if rule is None:
                raise cannot_calibrate("the model does more to its logits than scale and cap them")
        self._input_scale, self._rule = scale, rule
        self.device = torch.device(device)

        sources = torch.tensor(plan.sources, device=self.device)
        self._is_new = sources == NEW
        self._old_index = sources.clamp(min=0)
        self._new_index = (self._is_new.cumsum(0) - 1).clamp(min=0)
        self._kept_index = (~self._is_new).cumsum(0) - 1
        # Rows that `replace` removed, and spare ones, take no probability in the result.
        kept = sources[~self._is_new].cpu()
        # In float32, whatever the model's dtype: Pythia's logits are near 900, where bfloat16 steps by 4.
        head = rows[1][kept].to(self.device).float(), old_bias.cpu()[kept].to(self.device)
        self._tile = _CPU_TILE if self.device.type == "cpu" else len(kept)
        self._head_tiles = list(zip(*(each.split(self._tile) for each in head), strict=True))

    def recompute_activations(self) -> None:
        """Keep only each layer's input for the backward pass."""
        recompute_in(layers_of(self._split.model))

    def is_new(self, ids: Ints) -> Tensor:
        """Whether each id is a new token's."""
        return self._is_new[upload(torch.from_numpy(ids), self.device)]

    def states(self, ids: Tensor, input_rows: Tensor) -> Tensor:
        """What the head sees at each position, flattened. Gradients reach `input_rows`."""
        ids = upload(ids, self.device)
        rows = embedding(self._new_index[ids], input_rows) * self._input_scale

        def substitute(_: Any, __: Any, output: Tensor) -> Tensor:
            return torch.where(self._is_new[ids, None].to(output.device), rows.to(output), output)

        with self._embed.register_forward_hook(substitute):
            states: Tensor = self._split.states(self._old_index[ids])
        return states.flatten(0, 1).to(self.device, torch.float32)

    def old_logits(self, states: Tensor, labels: Labels | None = None) -> tuple[Tensor, Tensor]:
        """At each position, the log-sum-exp of the old tokens' logits, and the logits of its labels that are old."""
        totals, picked = [], states.new_zeros(())
        index = self._kept_index[upload(labels.ids, self.device)] if labels else None
        for tile, (rows, bias) in enumerate(self._head_tiles):
            logits = self._rule(linear(states, rows, bias))
            totals.append(logits.logsumexp(1))
            if index is not None:  # a label's own tile is the last to overwrite it
                column = index - tile * self._tile
                picked = torch.where(column >= 0, logits.gather(1, column.clamp(0, len(rows) - 1)), picked)
        return torch.stack(totals).logsumexp(0), picked

    def new_logits(self, states: Tensor, output_rows: Tensor) -> Tensor:
        """The logits of the new tokens, under `output_rows`."""
        return self._rule(linear(states, output_rows) + self._bias)

    def product_for(self, logits: Tensor) -> Tensor:
        """The product of state and row that gives a new token these logits, as far as a cap allows."""
        if self._rule.cap:
            logits = self._rule.cap * torch.atanh((logits / self._rule.cap).clamp(-0.99, 0.99))
        return logits / self._rule.scale - self._bias

    def product_change(self, change: Tensor) -> Tensor:
        """The change in the product of state and row that changes a logit by `change`, leaving the cap aside."""
        return change / self._rule.scale

    def losses(self, labels: Labels, new_logits: Tensor, old_total: Tensor, old: Tensor | float = 0.0) -> Tensor:
        """Cross-entropy at each position. Without the `old` labels' logits it is off by a term that no row affects."""
        labels = labels.to(self.device)
        picked = torch.where(self._is_new[labels.ids], new_logits.gather(1, self._new_index[labels.ids]), old)
        return torch.logaddexp(old_total, new_logits.logsumexp(1)) - (picked * labels.weights).sum(1)

    def _check_head(self, rows: Tensor) -> Tensor:
        """Check that the head is a linear layer with the stored `rows`, and return its bias."""
        states = self._split.states(self._test_ids)
        head = self._split.head
        bias: Tensor = head(torch.zeros_like(states))[0, 0].float()
        logits = head(states)[0] - bias
        if not agree(logits[:, self._test_ids[0].to(logits.device)].float().cpu(), states[0].float().cpu() @ rows.T):
            raise cannot_calibrate("the model's head is not a product with its stored rows")
        return bias
