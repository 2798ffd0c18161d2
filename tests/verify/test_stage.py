import json
import re
from pathlib import Path

import pytest

from tests.verify.helpers import checks, report_on
from tokext import TokextError
from tokext.cli.main import main
from tokext.stages.verify import require_weight_checks


def test_the_command_exits_1_on_a_fault_and_writes_the_report(builds, copy, tmp_path, capsys):
    folder, report = copy(builds.tokenizer()), tmp_path / "report.json"
    arguments = ["verify", str(folder), f"base={builds.base()}", f"output={report}"]
    assert main(arguments) == 0
    assert "No fault found" in capsys.readouterr().out

    (folder / "chat_template.jinja").unlink()
    assert main([*arguments, "--json"]) == 1
    printed = json.loads(capsys.readouterr().out)
    assert printed == json.loads(report.read_text())
    assert not printed["passed"]
    assert [check["name"] for check in printed["checks"] if check["status"] == "fail"] == ["chat_template"]


def test_a_missing_folder_is_an_error_and_not_a_verdict(builds, tmp_path, capsys):
    assert main(["verify", str(tmp_path / "nowhere"), f"base={builds.base()}"]) == 2
    assert capsys.readouterr().err.startswith("missing_folder:")


@pytest.mark.parametrize(
    ("file", "error"), [("tokenizer.json", "unreadable_tokenizer"), ("model.safetensors", "unreadable_weights")]
)
def test_an_unloadable_base_is_an_error(builds, copy, file, error):
    base = copy(builds.model())
    (base / file).write_text("{")
    with pytest.raises(TokextError) as caught:
        checks(builds.checkpoint(builds.model()), base)
    assert caught.value.name == error


def test_every_report_has_the_documented_checks_in_order(builds, tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "verify.md").read_text()
    heads = re.findall(r"^- (`.*?`): ", page.split("## Warnings")[0], re.MULTILINE)
    documented = [name for head in heads for name in re.findall(r"\w+", head)]
    for folder in (tmp_path, builds.tokenizer(), builds.checkpoint(builds.model())):
        assert list(checks(folder, builds.model())) == documented


def test_a_pass_is_not_enough_where_the_weights_were_not_compared(builds):
    checkpoint = builds.checkpoint(builds.model())
    require_weight_checks(report_on(checkpoint, builds.model()))
    for folder, base in ((checkpoint, builds.base()), (builds.tokenizer(), builds.model())):
        report = report_on(folder, base)
        assert report.passed
        with pytest.raises(TokextError, match="weights_not_verified"):
            require_weight_checks(report)
