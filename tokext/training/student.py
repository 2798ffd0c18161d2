"""A causal model as the Trainer sees it: a module from a batch to its loss, with only the chosen weights free."""

import copy
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, embedding, linear, pad

from tokext.config.train import Layers
from tokext.errors import TokextError
from tokext.inference.head import SplitModel, input_scale, logit_rule
from tokext.inference.logits import logits_per_slice
from tokext.training.rows import Ancestry, row_changes

_OUTER_LAYERS = 2


def decoder_layers(model: Any) -> list[Any]:
    """The blocks of the model's text decoder, in order."""
    lists = [module for module in model.get_decoder().modules() if isinstance(module, nn.ModuleList)]
    return list(max(lists, key=lambda blocks: sum(each.numel() for each in blocks.parameters()), default=[]))


def token_tables(model: Any) -> list[nn.Parameter]:
    """The parameters that token ids index: the embedding's, the head's, and those of any further table."""
    inputs = model.get_input_embeddings()
    modules = [inputs, model.get_output_embeddings()]
    for module in model.modules():
        if isinstance(module, nn.Embedding) and len(module.weight) == len(inputs.weight):
            modules.append(module)
    return list(dict.fromkeys(parameter for module in modules for parameter in module.parameters()))


def free_layers(model: Any, layers: Layers) -> None:
    """Freeze all of the model but the chosen layers of its decoder, and the norms around them."""
    model.requires_grad_(False)
    if layers == "none":
        return
    decoder, blocks = model.get_decoder(), decoder_layers(model)
    for parameter in decoder.parameters():
        parameter.requires_grad_(layers == "all" or parameter.ndim == 1)
    if layers == "outer":
        for index, block in enumerate(blocks):
            block.requires_grad_(index < _OUTER_LAYERS or index >= len(blocks) - _OUTER_LAYERS)
    for parameter in token_tables(model):
        parameter.requires_grad_(False)


def frozen_copy(model: Any, *, share_frozen: bool) -> Any:
    """The model as it is now, for ever. Sharing its frozen weights, it takes only the memory of those that train."""
    shared = {id(each): each for each in model.parameters() if share_frozen and not each.requires_grad}
    return copy.deepcopy(model, shared).requires_grad_(False)


class Student(nn.Module):
    """A model with trainable changes to the rows of `ancestry`, and its loss.

    On target text the loss is cross-entropy. On replay text it is the KL divergence from the `teacher`, whose
    predictions leave out the `new_ids`. Where replay text goes on with a new token, it is cross-entropy again.
    """

    _row_ids: Tensor
    _row_of_id: Tensor
    _is_new: Tensor

    def __init__(self, model: Any, ancestry: Ancestry, teacher: Any = None, new_ids: Sequence[int] = ()) -> None:
        super().__init__()
        self.model, self.teacher = model, teacher
        if hasattr(model, "hf_device_map"):  # by which the Trainer knows a model that is spread over GPUs
            self.hf_device_map = model.hf_device_map
        self._split = SplitModel(model)
        self._teacher_split = SplitModel(teacher) if teacher else None
        self._logit_rule, self._input_scale = self._study(bool(ancestry))
        self.rows = row_changes(model, ancestry)
        row_ids, ids = torch.tensor(list(ancestry), dtype=torch.long), torch.arange(self._split.rows)
        # Any other id gets the row of zeros that follows the changes.
        row_of_id = torch.full_like(ids, len(row_ids)).index_put((row_ids,), torch.arange(len(row_ids)))
        is_new = torch.isin(ids, torch.tensor(new_ids, dtype=torch.long))
        for name, values in (("_row_ids", row_ids), ("_row_of_id", row_of_id), ("_is_new", is_new)):
            self.register_buffer(name, values, persistent=False)

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode. Dropout would put noise between student and teacher, and between two runs."""
        return super().train(False)

    def forward(
        self, input_ids: Tensor, scored: Tensor, targets: Tensor, weights: Tensor, is_replay: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The weighted loss of a batch, and each sequence's own loss in nats.

        The first three are (sequences, positions), and the others (sequences,). The logits are made a slice at a
        time, and their gradient is taken at once, so that no slice outlives its turn.
        """
        changes = {side: rows() for side, rows in self.rows.items()}
        head = self._split.head
        device, states = head.weight.device, self._states(input_ids, changes.get("input"))
        scored, targets, weights, is_replay = (each.to(device) for each in (scored, targets, weights, is_replay))
        sources = [states.to(device), head.weight, head.bias, changes.get("output", changes.get("input"))]
        leaves = [_as_leaf(source) for source in sources]
        leaf_states, weight, bias, change = leaves
        if torch.is_autocast_enabled(device.type) and not weight.requires_grad:
            weight = weight.to(torch.get_autocast_dtype(device.type))  # once, and not for each slice
        taught = self._teacher_states(input_ids, is_replay)
        nats = torch.zeros(len(input_ids), device=device)
        kept = (scored & ~is_replay[:, None], scored & is_replay[:, None])
        for mask, teacher_states in zip(kept, (None, taught), strict=True):
            for places in mask.nonzero().split(max(logits_per_slice(device) // len(weight), 1)):
                if not len(places):
                    continue
                at = tuple(places.T)
                logits = linear(leaf_states[at], weight, bias)
                if change is not None:
                    logits.index_add_(1, self._row_ids, linear(leaf_states[at], change.to(leaf_states.dtype)))
                logits = self._logit_rule(logits.float())
                if teacher_states is None:
                    losses = cross_entropy(logits, targets[at], reduction="none")
                else:
                    losses = self._replay_losses(logits, targets[at], teacher_states[at], weight, bias)
                if losses.requires_grad:
                    (losses * weights[at[0]]).sum().backward()
                nats.index_add_(0, at[0], losses.detach())
        loss = (nats * weights).sum()
        for source, leaf in zip(sources, leaves, strict=True):
            if leaf is not None and leaf.grad is not None:
                # This adds nothing to the loss, and gives `source` the gradient that its leaf has gathered.
                product = (source * leaf.grad).sum()
                loss = loss + (product - product.detach())
        return loss, nats

    def _states(self, input_ids: Tensor, change: Tensor | None) -> Tensor:
        def add_change(_: Any, arguments: tuple[Tensor], output: Tensor) -> Tensor:
            assert change is not None
            rows = embedding(self._row_of_id[arguments[0]], pad(change, (0, 0, 0, 1)))
            return output + (rows * self._input_scale).to(output.dtype)

        embed = self.model.get_input_embeddings()
        with nullcontext() if change is None else embed.register_forward_hook(add_change):
            states: Tensor = self._split.states(input_ids)
        return states

    @torch.no_grad()
    def _teacher_states(self, input_ids: Tensor, is_replay: Tensor) -> Tensor | None:
        """The teacher's states for the batch, with zeros for the sequences that are not replayed."""
        if not self._teacher_split:
            return None
        if not is_replay.any():
            self._teacher_split.states(input_ids[:1, :1])  # a sharded teacher needs every process to call it
            return None
        replayed = self._teacher_split.states(input_ids[is_replay])
        return replayed.new_zeros(*input_ids.shape, replayed.shape[-1]).index_put((is_replay,), replayed)  # type: ignore[no-any-return]

    def _replay_losses(self, logits: Tensor, targets: Tensor, taught: Tensor, weight: Tensor, bias: Any) -> Tensor:
        with torch.no_grad():
            expected = self._logit_rule(linear(taught, weight, bias).float())
            expected = expected.masked_fill_(self._is_new, -torch.inf).softmax(1)
            is_new = self._is_new[targets]
            expected[is_new] = 0
            expected[is_new, targets[is_new]] = 1
            entropy = torch.special.entr(expected).sum(1)
        return cross_entropy(logits, expected, reduction="none") - entropy  # type: ignore[no-any-return]

    @torch.no_grad()
    def _study(self, has_rows: bool) -> tuple[Any, float]:
        """What the model does after its head, and by what it scales a row of its embedding."""
        split, embed = self._split, self.model.get_input_embeddings()
        ids = torch.arange(split.rows // 2, split.rows // 2 + 8, device=self.model.device)[None]
        rule = logit_rule(split, ids) if split.is_linear(ids) else None
        scale = input_scale(embed, ids, embed.weight[ids[0]]) if has_rows else 1.0
        if rule is None or scale is None:
            cause = f"the embedding or head of {type(self.model).__name__} does more than a table, a scale and a cap"
            raise TokextError("unsupported_model", cause, "Train it with a trainer of your own.")
        return rule, scale


def _as_leaf(source: Tensor | None) -> Any:
    if source is None:
        return None
    return source.detach().requires_grad_(source.requires_grad and torch.is_grad_enabled())
