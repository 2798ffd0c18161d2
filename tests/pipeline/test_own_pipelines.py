"""The manual's examples of a user's own ZenML pipelines, run as they are written."""

import re
from pathlib import Path

import pytest
import yaml
from zenml import pipeline, step
from zenml.client import Client

from tests.golden.stored import V1
from tokext import Checkpoint, ExtendedTokenizer
from tokext.config.clean import CleanConfig
from tokext.ops.clean import clean

PAGE = (Path(__file__).parents[2] / "docs" / "zenml.md").read_text("utf-8")
GOING_ON, WRAPPING = re.findall(r"(?ms)^```python\n(.*?)^```", PAGE)


@pytest.fixture
def run_example(project, monkeypatch):
    def run(source, name, **keys):
        monkeypatch.chdir(project.root)
        monkeypatch.syspath_prepend(project.root)
        monkeypatch.setattr("zenml.utils.source_utils._CUSTOM_SOURCE_ROOT", str(project.root))
        Path("run.yaml").write_text(yaml.safe_dump({"parameters": project.keys(**keys)}))
        Path(f"{name}.py").write_text(source.replace("HuggingFaceTB/SmolLM2-135M", str(project.base)))
        getattr(__import__(name), name)()
        return Client().get_pipeline(name).last_run

    return run


def test_a_users_pipeline_goes_on_from_the_checkpoint_unless_a_gate_fails(run_example, project):
    run = run_example(GOING_ON, "extend_and_generate")
    assert run.status == "completed"
    assert run.steps["generate"].output.load().startswith(f"models:/{project.name}/1: नमस्ते")

    with pytest.raises(RuntimeError, match="fail_on_gates"):
        run_example(GOING_ON, "extend_and_generate", gates={"min_token_reduction": 0.99})
    generate = Client().get_pipeline("extend_and_generate").last_run.steps.get("generate")
    assert generate is None or generate.status == "skipped"


@step
def users_training() -> Checkpoint:
    return Checkpoint(V1 / "checkpoint")


@pipeline(enable_cache=False)
def users_pipeline():
    users_training()


def test_clean_leaves_a_checkpoint_of_a_users_own_step_alone():
    artifact = users_pipeline().steps["users_training"].output
    assert str(artifact.id) not in [each.name for each in clean(CleanConfig()).checkpoints]


def test_a_users_step_wraps_a_stage(run_example):
    tokenizer = run_example(WRAPPING, "only_the_tokenizer").steps["extend_for_hindi"].output.load()
    assert isinstance(tokenizer, ExtendedTokenizer) and tokenizer.summary["tokens_spliced"] == 400
