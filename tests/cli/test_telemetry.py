import os
import subprocess
import sys

import pytest

from tokext.cli.main import main
from tokext.cli.plain import zenml_init_hook

OFF = {"ZENML_ANALYTICS_OPT_IN": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
ON = {"ZENML_ANALYTICS_OPT_IN": "true", "MLFLOW_DISABLE_TELEMETRY": "false"}


@pytest.fixture
def settings(monkeypatch):
    """A copy of the environment without the variables. No library sees it, so nothing is sent."""
    monkeypatch.setattr(os, "environ", {name: value for name, value in os.environ.items() if name not in OFF})
    return lambda: {name: os.environ[name] for name in OFF if name in os.environ}


@pytest.mark.parametrize(("chosen", "expected"), [({}, OFF), (ON, ON)])
def test_a_command_turns_telemetry_off_unless_the_user_chose(settings, chosen, expected):
    os.environ.update(chosen)
    assert main(["languages"]) == 0
    assert settings() == expected


@pytest.mark.parametrize(
    ("pipeline", "expected"),
    [("extend_and_eval", OFF), ("tokext.pipelines.extend_and_eval.extend_and_eval", OFF), ("another", {})],
)
def test_zenmls_command_turns_it_off_for_our_pipeline_alone(settings, monkeypatch, pipeline, expected):
    monkeypatch.setattr(sys, "argv", ["zenml", "pipeline", "run", pipeline])
    zenml_init_hook()
    assert settings() == expected


def test_the_python_api_turns_it_off_before_either_library_is_imported(settings):
    code = "import os, sys; from tokext import run; assert not {'zenml', 'mlflow'} & {*sys.modules}; "
    code += f"print(*map(os.environ.get, {[*OFF]}))"
    done = subprocess.run([sys.executable, "-c", code], env=os.environ, capture_output=True, text=True, check=True)
    assert done.stdout.split() == [*OFF.values()]
