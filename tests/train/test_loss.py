"""The student's loss and gradients against the model's own whole logits."""

import copy

import pytest
import torch
from torch.nn.functional import cross_entropy, kl_div
from transformers import AutoModelForCausalLM

from tests.tiny_models import write_model
from tests.tiny_tokenizers import write_tokenizer
from tokext.inference import logits
from tokext.tokenizer.digest import read_bpe
from tokext.training.rows import ancestry_of
from tokext.training.student import Student, free_layers, frozen_copy

NEW_IDS = [400, 401, 402]
ANCESTRY = {400: {3: 0.5, 4: 0.5}, 401: {400: 0.5, 5: 0.5, 3: 0.25, 4: 0.25}, 402: {}}


@pytest.mark.parametrize(
    ("architecture", "tied", "settings"),
    [
        ("llama", True, {}),
        ("phi", False, {}),
        ("gemma3_text", True, {"final_logit_softcapping": 2.0}),
        ("granite", False, {"logits_scaling": 0.25, "embedding_multiplier": 3.0}),
    ],
)
def test_loss_and_gradients_are_those_of_whole_logits(architecture, tied, settings, tmp_path, monkeypatch):
    monkeypatch.setattr(logits, "_CPU_SLICE_LOGITS", 2000)  # three positions at a time
    tokenizer = write_tokenizer(tmp_path / "tokenizer", "specials_first")
    folder = write_model(tmp_path / "model", tokenizer, architecture, tied, initializer_range=0.3, **settings)
    model = AutoModelForCausalLM.from_pretrained(folder)
    original = copy.deepcopy(model)
    free_layers(model, "all")
    student = Student(model, ANCESTRY, frozen_copy(model, share_frozen=True), NEW_IDS)
    torch.manual_seed(0)
    with torch.no_grad():
        for parameter in student.parameters():
            parameter += 0.05 * torch.randn_like(parameter) * parameter.requires_grad
    ids = torch.tensor([[1, 7, 400, 9, 401, 402, 8, 0], [1, 20, 21, 401, 22, 23, 24, 25]])
    inputs, targets, weights = ids[:, :-1], ids[:, 1:], torch.tensor([0.3, 0.7])
    scored = torch.tensor([[True] * 6 + [False], [True] * 7])
    loss, nats = student(inputs, scored, targets, weights, torch.tensor([False, True]))
    trained = [parameter for parameter in student.parameters() if parameter.requires_grad]
    gradients = torch.autograd.grad(loss, trained)

    def table(weight, rows):
        inherited = dict(zip([3, 4, 5, 400], rows.inherited, strict=True))
        changes = [
            own + sum(w * inherited[a] for a, w in ANCESTRY[id_].items())
            for id_, own in zip(NEW_IDS, rows.own, strict=True)
        ]
        return weight.index_add(0, torch.tensor(NEW_IDS), torch.stack(changes))

    tables = {"model.embed_tokens.weight": table(model.get_input_embeddings().weight, student.rows["input"])}
    if not tied:
        tables["lm_head.weight"] = table(model.lm_head.weight, student.rows["output"])
    whole = torch.func.functional_call(model, tables, (inputs,)).logits
    taught = original(inputs).logits[1].detach().index_fill(1, torch.tensor(NEW_IDS), -torch.inf).softmax(1)
    replayed = kl_div(whole[1].log_softmax(1), taught, reduction="none").sum(1)
    replayed[2] = cross_entropy(whole[1, 2], targets[1, 2])  # a new token follows
    expected = torch.stack([cross_entropy(whole[0, :6], targets[0, :6], reduction="sum"), replayed.sum()])
    torch.testing.assert_close(nats, expected.detach(), rtol=1e-4, atol=1e-5)
    assert loss.item() == pytest.approx((expected @ weights).item(), rel=1e-4)
    for ours, theirs in zip(gradients, torch.autograd.grad(expected @ weights, trained), strict=True):
        assert (ours - theirs).norm() <= 1e-4 * theirs.norm() + 1e-6


def test_no_more_than_a_slice_of_logits_is_held(checkpoint, monkeypatch):
    model = AutoModelForCausalLM.from_pretrained(checkpoint)
    rows, sizes = model.config.vocab_size, []
    monkeypatch.setattr(logits, "_CPU_SLICE_LOGITS", 8 * rows)
    free_layers(model, "outer")
    student, ids = Student(model, ANCESTRY), torch.ones(4, 64, dtype=torch.long)

    def note(tensor):
        if tensor.ndim > 1 and tensor.shape[-1] == rows and tensor.requires_grad:
            sizes.append(tensor.numel() // rows)
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        student(ids, ids.bool(), ids, torch.ones(4), torch.zeros(4).bool())
    assert set(sizes) == {8}


def test_an_ancestor_counts_half_for_each_generation(checkpoint):
    bpe = read_bpe(checkpoint)
    new_ids = range(len(bpe) - 60, len(bpe))
    parents = {bpe.ids[left + right]: (bpe.ids[left], bpe.ids[right]) for left, right in bpe.merges[-60:]}

    def walk(id_, weight):
        for parent in parents.get(id_, ()):
            yield parent, weight
            yield from walk(parent, weight / 2)

    ancestry = ancestry_of(bpe, new_ids)
    assert list(ancestry) == list(new_ids) and any(len(family) > 2 for family in ancestry.values())
    for id_, family in ancestry.items():
        walked = list(walk(id_, 0.5))
        assert family == {ancestor: sum(w for each, w in walked if each == ancestor) for ancestor, _ in walked}
