"""The key `tokenizer`: one vocabulary for several models."""

import json
from pathlib import Path

import pytest
from transformers import AutoTokenizer

from tests.pipeline.previews import assert_readable_previews
from tests.tiny_models import write_model
from tokext import TokextError
from tokext.pipelines.extend_and_eval import extend_and_eval
from tokext.pipelines.runtime.launch import run_report

TEMPLATE = "{% for message in messages %}<{{ message.content }}>{% endfor %}"


def test_a_sibling_gets_a_registered_vocabulary_and_keeps_its_template(project, mlflow):
    first = run_report(project.run(extend={"extension_size": 100, "method": "replace"}))
    sibling = write_model(project.root / f"{project.root.name}-chat", project.root / "tokenizer")
    (sibling / "chat_template.jinja").write_text(TEMPLATE)
    shared = {key: project.keys()[key] for key in ("eval_init", "gates")}
    run = extend_and_eval(model_id=str(sibling), tokenizer=f"models:/{project.name}@candidate", **shared)

    report = run_report(run)
    assert "count_words" not in run.steps
    assert_readable_previews(run)
    assert (report.model_name, report.version) == (f"{sibling.name}-{project.name}", "1")
    assert report.metrics["fertility"] == first.metrics["fertility"]
    ours, theirs = (AutoTokenizer.from_pretrained(each.checkpoint_uri) for each in (report, first))
    assert ours.get_vocab() == theirs.get_vocab()
    assert ours.apply_chat_template([{"role": "user", "content": "a"}], tokenize=False) == "<a>"
    assert json.loads(Path(report.checkpoint_uri, "init_summary.json").read_text())["language"] == "hindi"

    with pytest.raises(TokextError, match=r"^no_new_tokens"):
        project.run(tokenizer=str(project.base))
