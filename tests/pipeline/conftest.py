import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from zenml.utils.source_utils import set_custom_source_root

from tests.tiny_models import write_model
from tests.tiny_tokenizers import write_tokenizer
from tokext.pipelines.extend_and_eval import extend_and_eval
from tokext.steps.support.mlflow_store import connect

SAMPLE = Path(__file__).parents[2] / "tokext" / "samples" / "hindi.txt"

# ZenML would take the main module's folder, and an xdist worker's main module has none.
set_custom_source_root(str(Path.cwd()))


@dataclass
class Project:
    """A miniature base and a corpus of its own, so that no test is served from another's cache."""

    root: Path

    @property
    def name(self):
        return f"{self.root.name}-hindi"

    @property
    def base(self):
        return self.root / self.root.name

    @property
    def corpus(self):
        return self.root / "corpus.txt"

    def keys(self, **keys):
        return {
            "model_id": str(self.base),
            "language": "hindi",
            "corpus": {"path": str(self.corpus)},
            "extend": {"extension_size": 100, "target_script_only": True},
            "eval_init": {"max_docs": 2},
            # The model is random, so its new rows take their full share of the probability.
            "gates": {"max_retention_bpb_ratio": 1.1},
            **keys,
        }

    def run(self, **keys):
        return extend_and_eval(**self.keys(**keys))


def executed(run):
    """The steps that could have come from the cache, and did not."""
    return {
        name for name, step in run.steps.items() if step.status != "cached" and step.config.enable_cache is not False
    }


def make_project(root):
    project = Project(root)
    write_model(project.base, write_tokenizer(root / "tokenizer", "specials_last"))
    (project.base / "README.md").write_text(str(root))
    shutil.copyfile(SAMPLE, project.corpus)
    with project.corpus.open("a", encoding="utf-8") as file:
        file.write(f"<script>alert(1)</script> {root.name}\n" + "<script>alert(2)</script> " * 500 + "\n")
    return project


@pytest.fixture
def project(tmp_path):
    return make_project(tmp_path)


@pytest.fixture
def mlflow():
    with connect() as client:
        return client
