"""Tasks of lm-evaluation-harness, on small model-written ones."""

import json
from pathlib import Path

import pytest
import torch
import yaml
from lm_eval import simple_evaluate
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.compare.conftest import ENGLISH, HINDI
from tokext import TokextError
from tokext.decision.tasks import scores_of


def write_task(folder, questions, delimiter=" "):
    (folder / "questions.jsonl").write_text("\n".join(map(json.dumps, questions)))
    task = {
        "task": "next_word",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(folder / "questions.jsonl")}, "cache_dir": str(folder)},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "context",
        "doc_to_choice": "choices",
        "doc_to_target": "answer",
        "target_delimiter": delimiter,
        "metric_list": [{"metric": "acc"}, {"metric": "acc_norm"}],
    }
    (folder / "task.yaml").write_text(yaml.safe_dump(task))
    return str(folder / "task.yaml")


def harness_results(folder, task, **options):
    manager = TaskManager(include_defaults=False, **options)
    return simple_evaluate(HFLM(str(folder), device="cpu"), tasks=[task], task_manager=manager, bootstrap_iters=0)


def harness_scores(folder, file):
    return harness_results(folder, file)["results"]["next_word"]


def test_an_unextended_model_gets_the_harnesss_own_score(pair, tmp_path):
    questions = [
        {"context": " ".join(words[:at]), "choices": [words[at], words[at - 3], "zebra"], "answer": int(at % 3 == 0)}
        for words in map(str.split, ENGLISH)
        for at in range(4, 12)
    ]
    file = write_task(tmp_path, questions)
    tasks, own = pair.compare(pair.base, pair.extended, tasks=file).comparison.tasks, harness_scores(pair.base, file)
    assert 0 < own["acc,none"] < 1
    assert {name: task.figure.before for name, task in tasks.items()} == {
        f"next_word {metric}": own[f"{metric},none"] for metric in ("acc", "acc_norm")
    }
    assert all(task.has_interval for task in tasks.values())


def test_a_group_is_judged_as_one_task(pair, tmp_path):
    members = []
    for index, words in enumerate(map(str.split, ENGLISH)):
        (tmp_path / str(index)).mkdir()
        questions = [{"context": " ".join(words[:5]), "choices": [words[5], "zebra"], "answer": index % 2}] * (
            index + 1
        )
        file = write_task(tmp_path / str(index), questions)
        members.append(yaml.safe_load(Path(file).read_text()) | {"task": f"line{index}"})
    group = {"group": "lines", "task": members, "aggregate_metric_list": [{"metric": "acc", "weight_by_size": True}]}
    (tmp_path / "group.yaml").write_text(yaml.safe_dump(group))
    ((name, score),) = scores_of(harness_results(pair.base, "lines", include_path=str(tmp_path))).items()
    assert (name, score.value, score.examples) == ("lines acc", pytest.approx(4 / 6), [1, 0, 0, 1, 1, 1])


def test_a_token_that_spans_the_context_and_the_answer_is_scored_whole(pair, tmp_path):
    model, tokenizer = (each.from_pretrained(pair.extended) for each in (AutoModelForCausalLM, AutoTokenizer))

    def loss(text):
        ids = torch.tensor([tokenizer(text).input_ids])
        return model(ids, labels=ids).loss.item() * (ids.shape[1] - 1)

    questions = []
    for line in HINDI:
        for at in range(20, 60):
            context, choices = line[:at], [f"{line[at]} था।", "ँ था।"]
            alone, whole = (tokenizer(text).input_ids for text in (context, line))
            if alone != whole[: len(alone)] and not context.endswith(" ") and choices[0] != choices[1]:
                losses = [loss(context + choice) for choice in choices]
                questions.append({"context": context, "choices": choices, "answer": losses.index(min(losses))})
    file = write_task(tmp_path, questions, delimiter="")
    assert pair.compare(pair.base, pair.extended, tasks=file).comparison.tasks["next_word acc"].figure.after == 1
    assert harness_scores(pair.extended, file)["acc,none"] < 1


@pytest.mark.parametrize("text", [None, "task: [unclosed", "task: lost\ndataset_path: json\ntest_split: test"])
def test_a_faulty_task_file_is_a_named_error(pair, text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Without data_files, datasets searches the whole working directory.
    if text:
        (tmp_path / "task.yaml").write_text(text)
    with pytest.raises(TokextError, match="task_failed"):
        pair.compare(pair.base, pair.extended, tasks=[tmp_path / "task.yaml"])
