"""The whole pipeline on each kind of base that needs care."""

import pytest

from tests.bases.test_gemma import write_gemma
from tests.bases.test_mistral import write_tekken_model
from tests.bases.test_quantized import write_quantized
from tests.tiny_models import write_vision_language_model
from tokext.pipelines.runtime.launch import run_report

BASES = {
    "gemma3_text": write_gemma,
    "tekken": write_tekken_model,
    "gpt_oss": lambda root: write_quantized(root / "base", root.parent / "tokenizer", "gpt_oss"),
    "mistral3": lambda root: write_vision_language_model(root / "base", root.parent / "tokenizer", "mistral3"),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", BASES)
def test_it_passes_its_gates_and_is_registered(project, kind):
    base = BASES[kind](project.root / kind)
    # A random model's loss says nothing, so only the tokenizer and `verify` are held to their gates.
    gates = {"max_retention_bpb_ratio": 2}
    report = run_report(project.run(model_id=str(base), gates=gates, registry={"name": project.name}))
    assert report.gates.passed, report.gates
    assert "ready" in report.aliases
