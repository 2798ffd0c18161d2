"""The whole loop: extend, hand off, train, register, and extend the trained model for another language."""

import json
import shutil
from pathlib import Path

import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments, default_data_collator

from tests.other_scripts import sample_in
from tokext.cli.main import main
from tokext.pipelines.runtime.launch import run_report
from tokext.storage.staging import list_files


def statuses(report):
    return {check.name: check.status for check in report.gates.checks}


def test_versions_build_on_each_other(project, mlflow, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow.tracking_uri)
    model_uri, gates = f"models:/{project.name}", {"max_retention_bpb_ratio": 1.2}

    def tokext(*arguments):
        capsys.readouterr()
        assert main(list(map(str, arguments))) == 0
        return capsys.readouterr().out

    def hand_off(job):
        return json.loads(tokext("handoff", f"{model_uri}@ready", f"output_dir={tmp_path / job}", "--json"))

    project.run()
    hindi = hand_off("hindi")
    model = AutoModelForCausalLM.from_pretrained(**hindi["hf_trainer"]["model"])
    tokenizer = AutoTokenizer.from_pretrained(**hindi["hf_trainer"]["tokenizer"])
    token_file = tokenizer(text := sample_in("hindi")[:4000], add_special_tokens=False)["input_ids"]
    data = [dict.fromkeys(("input_ids", "labels"), token_file[start : start + 32]) for start in range(0, 1024, 32)]
    options = {"max_steps": 8, "save_steps": 8, "learning_rate": 1e-2, "use_cpu": True, "report_to": "none"}
    Trainer(
        model,
        TrainingArguments(tmp_path / "job", **options),
        default_data_collator,
        train_dataset=data,
        processing_class=tokenizer,
    ).train()
    saved, forgetful = tmp_path / "job" / "checkpoint-8", "gates.max_trained_retention_bpb_ratio=off"

    assert tokext("register", saved, f"parent={hindi['model_uri']}", forgetful).splitlines()[-1] == f"{model_uri}/2"
    (saved / "tokenizer.json").unlink()
    assert tokext("register", saved, f"parent={hindi['model_uri']}", forgetful).splitlines()[-1] == f"{model_uri}/2"
    trained = mlflow.get_model_version_by_alias(project.name, "trained")
    scores, first = (mlflow.get_run(mlflow.get_model_version(project.name, n).run_id).data.metrics for n in "21")
    assert scores["target_bpb"] < scores["parent_target_bpb"] == first["target_bpb"]
    assert scores["base_target_bpb"] == first["base_target_bpb"]
    assert (saved / "optimizer.pt").exists()
    assert "checkpoint/optimizer.pt" not in [each.path for each in mlflow.list_artifacts(trained.run_id, "checkpoint")]

    (corpus := tmp_path / "bengali.txt").write_text(sample_in("bengali"), encoding="utf-8")
    keys = {"model_id": f"{model_uri}@trained", "language": "bengali", "corpus": {"path": str(corpus)}}
    appended = run_report(project.run(**keys, gates=gates | {"on_failure": "stop"}))
    assert (appended.parent, appended.aliases) == (f"{model_uri}/2", ["candidate", "ready"]), appended.gates
    assert statuses(appended)["keep_ids"] == statuses(appended)["max_retention_bpb_ratio.hindi"] == "pass"
    both = hand_off("both")
    assert (both["parent"], both["compatible_versions"], both["warnings"]) == (f"{model_uri}/2", [1, 2, 3], [])
    assert both["tokenizer_digest"] != hindi["tokenizer_digest"]
    folder = Path(both["hf_model_path"])
    assert list_files(folder) == sorted(both["sha256"]) and "MLmodel" not in both["sha256"]
    extended = AutoTokenizer.from_pretrained(folder)
    assert tokenizer.get_vocab().items() < extended.get_vocab().items() and extended.decode(token_file) == text
    before, after = (load_file(each / "model.safetensors") for each in (saved, folder))
    for name, tensor in before.items():
        rows = hindi["vocab_size"] if len(tensor) == hindi["padded_vocab_size"] else None
        assert torch.equal(tensor[:rows], after[name][:rows]), name

    stranger = shutil.copytree(folder, tmp_path / "stranger", ignore=shutil.ignore_patterns("tokenizer*"))
    assert main(["register", str(stranger), f"parent={hindi['model_uri']}"]) == 2
    assert "wrong_parent: " in capsys.readouterr().err

    from mlflow import pyfunc, transformers

    prompt = sample_in("bengali")[:20]
    pipeline, served = transformers.load_model(f"{model_uri}@ready"), pyfunc.load_model(f"{model_uri}@ready")
    assert pipeline.tokenizer(prompt) == extended(prompt) and served.metadata.signature
    (generated,) = served.predict([prompt], params={"max_new_tokens": 4})
    assert prompt != generated == pipeline(prompt, max_new_tokens=4, do_sample=False)[0]["generated_text"]
    assert hand_off("after-loading")["sha256"] == both["sha256"]  # the loaders write beside a local store's files
    assert f"tokext handoff {model_uri}/3" in mlflow.get_model_version(project.name, "3").description
    assert (
        "after continued pretraining" in trained.description and mlflow.get_registered_model(project.name).description
    )

    repeat = run_report(project.run(**keys, gates=gates | {"on_failure": "stop"}))
    assert (repeat.version, statuses(repeat)["min_gain_over_ready"]) == ("", "fail")

    rebuild = {
        "extend": {"extension_size": 150, "terms": ["New Delhi"]},
        "gates": gates | {"min_gain_over_ready": "off"},
    }
    refused = run_report(project.run(**rebuild))
    assert refused.aliases == ["candidate"]
    assert {check.name: check.status for check in refused.details.verification.checks}["required_tokens"] == "pass"
    assert [name for name, status in statuses(refused).items() if status == "fail"] == ["keep_ids"]
    forced = run_report(project.run(**rebuild | {"gates": rebuild["gates"] | {"keep_ids": False}}))
    manifest = hand_off("rebuilt")
    for said in (forced.warnings[0], Path(forced.report_uri).read_text(), manifest["warnings"][0]):
        assert "Token files must be made again" in said
    assert not manifest["old_token_files_valid"] and 3 not in manifest["compatible_versions"]
    assert f"{model_uri}/2" in tokext("versions", project.name).splitlines()[4]
