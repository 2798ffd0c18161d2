"""Local steps share a process, so what one leaves in memory is taken from the next."""

import gc

import pytest
import yaml

from tokext.cli.main import main
from tokext.compute.memory import paused_gc
from tokext.stages.extend.pair_table import PairTable


@pytest.mark.parametrize(
    "command", [["run", "tokenizer_only=true"], ["sweep", "extension_sizes=[20]"]], ids=["run", "sweep"]
)
def test_a_training_does_not_outlive_its_step(project, command):
    (project.base / "model.safetensors").unlink()  # scoring would collect the garbage, and hide the fault
    config = project.root / "config.yaml"
    config.write_text(yaml.safe_dump(project.keys()))
    gc.collect()
    with paused_gc():
        assert main([command[0], "-c", str(config), *command[1:]]) == 0
        assert [each for each in gc.get_objects() if type(each) is PairTable] == []
