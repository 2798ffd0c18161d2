"""The wheel, run by ZenML's own command from a project that has packages named like ours."""

import os
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
SOURCE = ("tokext", "steps", "pipelines", "materializers")


def test_the_wheel_runs_beside_a_users_own_steps(project, tmp_path):
    source, environment = tmp_path / "source", tmp_path / "venv"
    for name in SOURCE:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", "extend_and_eval.py"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )
    venv.create(environment)
    packages = next(environment.glob("lib/*/site-packages"))
    shutil.unpack_archive(next(source.glob("dist/*.whl")), packages, "zip")
    assert len(list((packages / "tokext").rglob("*.py"))) == sum(
        len(list((source / name).rglob("*.py"))) for name in SOURCE
    )
    # The dependencies are borrowed. Their folder's own .pth files, which point at the checkout, are not read.
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))

    for name in SOURCE[1:]:
        (project.root / name).mkdir()
        (project.root / name / "__init__.py").write_text("raise RuntimeError('not ours')")

    def zenml_run(keys):
        (project.root / "run.yaml").write_text(yaml.safe_dump({"parameters": keys}))
        command = [environment / "bin" / "python", Path(sys.executable).with_name("zenml"), "pipeline", "run"]
        variables = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "TOKEXT_WORKERS")}
        variables["ZENML_CONFIG_PATH"] = str(tmp_path / "zenml")  # a first run logs before it imports the pipeline
        arguments = ["extend_and_eval", "-c", "run.yaml"]
        return subprocess.run([*command, *arguments], cwd=project.root, env=variables, capture_output=True, text=True)

    done = zenml_run(project.keys())
    assert done.returncode == 0, done.stderr
    assert f"tokext handoff models:/{project.name}/1" in done.stdout
    assert "Creating database tables" in done.stderr and "\x1b" not in done.stderr + done.stdout
    assert len((done.stderr + done.stdout).splitlines()) <= 70

    project.corpus.write_text("\n\n")
    failed = zenml_run(project.keys())
    assert failed.returncode == 1
    assert failed.stderr.splitlines()[-1].startswith("empty_corpus: ")
    assert "Traceback" not in failed.stderr
