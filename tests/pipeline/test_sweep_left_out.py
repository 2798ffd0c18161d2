from tests.extend.helpers import run_extend
from tests.pipeline.test_sweep import run_sweep


def test_a_sweep_ends_well_although_no_arm_of_replace_can_be_built(project, capsys):
    knows_hindi = run_extend(project.base, project.root / "first").path
    report, _ = run_sweep(project, f"model_id={knows_hindi}", "methods=[add,replace]", "extension_sizes=[20]")
    assert [path.name for path in (project.root / "out" / "arms").iterdir()] == [report["arm"]] == ["add-20"]
    assert report["reasons"]["left out"].startswith("replace-20: `replace` removes")
    assert "replace-20" in capsys.readouterr().out
    assert "replace-20" in (project.root / "out" / "report.html").read_text()
