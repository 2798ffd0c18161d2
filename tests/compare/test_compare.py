import json
import math
import shutil

import pytest
import torch
import yaml
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.compare.conftest import ENGLISH, HINDI
from tests.tiny_models import edit_json
from tokext import TokextError
from tokext.cli.main import main
from tokext.config.pipeline import TrainedLimits
from tokext.decision.gates import trained_gates
from tokext.decision.writing import Alphabet, loops
from tokext.report.choice import comparison_verdict


def plain_figures(folder, texts):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    nats = tokens = 0
    for ids in tokenizer(texts, add_special_tokens=False).input_ids:
        inputs = torch.tensor([[tokenizer.bos_token_id, *ids]])
        nats += model(inputs, labels=inputs).loss.item() * len(ids)
        tokens += len(ids)
    return tokens, nats / math.log(2) / len("".join(texts).encode())


def failed_writing_gates(report):
    checks = trained_gates(TrainedLimits(), report.comparison)
    return {check.name.partition(".")[2] for check in checks if "broken" in check.name and check.is_unmet}


def test_a_model_does_not_differ_from_itself(pair):
    report = pair.compare(pair.extended, pair.extended)
    assert (report.choice, report.differences, failed_writing_gates(report)) == ("either", [], set())
    for text in report.comparison.texts.values():
        changes = [figure.change for name, figure in text.figures.items() if "speed" not in name]
        assert {(each.value, each.low, each.high) for each in changes} == {(0, 0, 0)}
        assert text.agreement.value == 1
    assert comparison_verdict(report).headline == "Use either: no difference was found"


def test_tokens_and_bits_per_byte_are_those_of_a_plain_loop(pair):
    report = pair.compare(pair.base, pair.extended)
    for key, texts in (("target", HINDI), ("retention", ENGLISH)):
        tokens, bpb = zip(*(plain_figures(folder, texts) for folder in (pair.base, pair.extended)), strict=True)
        assert report.texts[key].tokens == list(tokens)
        assert report.texts[key].bpb == pytest.approx(bpb, rel=1e-4)
    assert failed_writing_gates(report) == set()
    example = report.comparison.texts["target"].examples[0]
    assert example.before == example.after and any(line.startswith(example.opening + example.after) for line in HINDI)


@pytest.mark.parametrize(
    ("fault", "token", "words"),
    [
        ("loops", "a", "repeats itself in"),
        ("blank", "</s>", "writes nothing after an opening in"),
        ("strays", None, "mixes another script into"),
        ("broken", "¤", "writes broken characters in"),  # the byte 0xA4, which starts no character
    ],
)
def test_a_damaged_model_is_caught_and_fails_its_gates(pair, fault, token, words, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(pair.extended)
    new = range(len(AutoTokenizer.from_pretrained(pair.base)), len(tokenizer))
    ids = [tokenizer.convert_tokens_to_ids(token)] if token else [i for i in new if "\ufffd" not in tokenizer.decode(i)]
    report = pair.compare(pair.extended, pair.favouring(ids, 50 if fault in ("loops", "blank") else 17, tmp_path))
    figure = report.comparison.texts["retention"].figures[fault]
    assert (report.choice, figure.before) == ("A", 0) and figure.after > 0.5
    assert words in comparison_verdict(report).parts["Cost"]
    assert "retention" in failed_writing_gates(report)


def test_an_instruct_model_writes_through_its_template(pair, tmp_path):
    chatty = shutil.copytree(pair.extended, tmp_path / "chatty")
    edit_json(chatty / "tokenizer_config.json", chat_template="{% for m in messages %}{{ m.content }}{% endfor %} => ")
    text = pair.compare(pair.extended, chatty).comparison.texts["retention"]
    assert text.figures["bpb"].change.value == 0 and text.agreement.value < 1


def test_the_command_takes_two_models_and_writes_its_report(pair, tmp_path, capsys):
    keys = json.loads(json.dumps(pair.keys("", "", output_dir=tmp_path / "out"), default=str))
    (tmp_path / "keys.yaml").write_text(yaml.safe_dump(keys))
    arguments = ["compare", str(pair.base), str(pair.extended), "-c", str(tmp_path / "keys.yaml")]
    assert main([*arguments, "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == json.loads((tmp_path / "out/comparison.json").read_text())
    assert main(arguments) == 0
    printed = capsys.readouterr().out
    assert "\nUse " in printed and str(tmp_path / "out/report.html") in printed


def test_two_folders_need_a_text(pair):
    with pytest.raises(TokextError, match="corpus_source_unset"):
        pair.compare(pair.base, pair.extended, corpus=None)


@pytest.mark.parametrize(
    ("answer", "is_loop"),
    [
        ("and so on " * 5, True),
        (f"{ENGLISH[0][:50]} " * 3, True),
        ("के " * 20, True),
        (ENGLISH[0], False),
        ("a\n" + " " * 80 + "b", False),
    ],
)
def test_what_counts_as_a_loop(answer, is_loop):
    assert loops(answer) == is_loop


def test_what_counts_as_leaving_a_language_and_as_a_stray_letter():
    english, hindi = Alphabet(ENGLISH), Alphabet(HINDI)
    assert english.is_strayed_from("scheduled for яд20th May") and not english.is_left_by("scheduled for яд20th May")
    assert hindi.is_left_by(ENGLISH[0]) and english.is_left_by(HINDI[0])
    assert not any(check(f"{HINDI[0]} (BBC)") for check in (hindi.is_left_by, hindi.is_strayed_from))
