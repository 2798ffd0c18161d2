import json
import subprocess
import sys
from datetime import UTC
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer
from zenml.client import Client

from tests.cluster import harness
from tests.cluster.harness import GPU, LINES, ROOT, Process, kubectl, objects, secret, state, tokext

TRAIN = """
import json, sys, torch
from transformers import AutoModelForCausalLM, AutoTokenizer

folder, text = sys.argv[1:]
model = AutoModelForCausalLM.from_pretrained(folder)
ids = AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt").input_ids
newest = int(ids.max())
before = model.get_input_embeddings().weight[newest].clone()
optimizer, losses = torch.optim.AdamW(model.parameters(), lr=1e-2, weight_decay=0), []
for _ in range(5):
    loss = model(ids, labels=ids).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    losses.append(loss.item())
moved = not torch.equal(before, model.get_input_embeddings().weight[newest])
print(json.dumps({"losses": losses, "newest": newest, "moved": moved}))
"""


def step_pods(direct):
    return {name: pod for pod in direct.pods if (name := pod["metadata"]["labels"].get("step_name"))}


def test_each_step_completes_in_its_own_pod_under_our_roles(direct, cluster):
    pods = step_pods(direct)
    assert {step.status.value for step in direct.run.steps.values()} == {"completed"}
    assert pods.keys() == direct.run.steps.keys() >= {"count_shard_0", "count_shard_1"}
    assert {pod["spec"]["serviceAccountName"] for pod in pods.values()} == {"tokext-step"}
    (orchestrator,) = (pod for pod in direct.pods if pod not in pods.values())
    assert orchestrator["spec"]["serviceAccountName"] == "tokext-orchestrator"
    assert all(pod["spec"]["securityContext"]["runAsNonRoot"] for pod in direct.pods)
    assert direct.report["aliases"] == ["candidate", "ready"]
    assert cluster.mlflow.get_run(direct.report["mlflow_run_id"]).info.status == "FINISHED"
    assert list((state() / "volume-tokext-cache").rglob("model.safetensors"))


def test_only_scoring_holds_a_gpu(direct):
    specs = {name: pod["spec"] for name, pod in step_pods(direct).items()}
    resources = {name: spec["containers"][0]["resources"] for name, spec in specs.items()}
    assert {name for name in specs if GPU in resources[name]["limits"]} == {"score_base", "score_checkpoint"}
    assert resources["score_checkpoint"]["limits"] == {GPU: "1", "memory": "3Gi"}
    assert specs["score_checkpoint"]["nodeSelector"] == {"pool": "gpu"}
    assert GPU in [toleration["key"] for toleration in specs["score_checkpoint"]["tolerations"]]
    assert resources["count_shard_1"]["requests"] == {"cpu": "500m", "memory": "2Gi"}
    assert resources["init_embeddings"]["requests"]["ephemeral-storage"] == "220Mi"


def test_a_pod_with_a_cpu_request_is_told_its_workers(direct):
    def workers(step):
        variables = step_pods(direct)[step]["spec"]["containers"][0]["env"]
        return [each["value"] for each in variables if each["name"] == "TOKEXT_WORKERS"]

    assert (workers("count_shard_0"), workers("tokenize_part_1"), workers("score_base")) == (["1"], ["1"], [])


def test_the_runs_pages_link_to_each_other_and_show_its_report(direct, cluster):
    tracked = cluster.mlflow.get_run(direct.report["mlflow_run_id"])
    harness.assert_linked(direct.run, tracked)
    assert direct.run.run_metadata["mlflow_run_url"] in direct.log
    stored = cluster.store.cat(f"{tracked.info.artifact_uri}/report.html").decode()
    assert harness.report_in_mlflow(tracked) == stored and cluster.name in stored


def test_a_parts_pod_wrote_the_token_files_that_the_hand_off_names(direct, cluster):
    manifest = tokext("handoff", f"models:/{cluster.name}/1")
    files, tokenizer = manifest["token_files"]["hindi"], AutoTokenizer.from_pretrained(manifest["hf_model_path"])
    (shard,), (validation,) = files["blend"][1::2], files["validation_blend"][1::2]  # two small files make one shard
    assert files["path"].startswith(f"s3://{cluster.prefix}/tokens/")
    part, written = direct.run.steps["tokenize_part_0"], cluster.store.modified(f"{shard}.bin")
    assert part.start_time.replace(microsecond=0, tzinfo=UTC) <= written <= part.end_time.replace(tzinfo=UTC)

    held_out = direct.run.steps["count_words"].regular_outputs["eval_text"].load().texts
    kept = [line for line in map(str.strip, LINES[:90]) if line not in held_out]
    for prefix, texts in ((shard, kept), (validation, held_out)):
        documents = tokenizer(list(texts)).input_ids
        stored = np.frombuffer(cluster.store.cat(f"{prefix}.bin"), files["dtype"])
        assert stored.tolist() == [id_ for ids in documents for id_ in (*ids, tokenizer.eos_token_id)]
        assert stored[0] == tokenizer.bos_token_id
    assert 0 < files["documents"] == len(kept) < 90


def test_the_run_outlives_a_deleted_pod(direct):
    attempts = Client().list_run_steps(pipeline_run_id=direct.run.id, name="extend_tokenizer", sort_by="asc:created")
    assert [attempt.status.value for attempt in attempts.items] == ["retried", "completed"]
    assert direct.deleted and direct.deleted != step_pods(direct)["extend_tokenizer"]["metadata"]["name"]
    assert direct.run.status.value == "completed"


def test_no_secret_is_shown(direct, cluster):
    logs = [kubectl("logs", pod["metadata"]["name"]) for pod in direct.pods]
    tracked = cluster.mlflow.get_run(direct.report["mlflow_run_id"]).data.to_dictionary()
    shown = json.dumps([direct.pods, direct.log, logs, tracked])
    token, key = secret("huggingface", "HF_TOKEN"), secret("tokext-credentials", "AWS_SECRET_ACCESS_KEY")
    _, password = harness.mlflow_login()
    # The last two are how a ZenML API key and a signed token begin.
    assert [text for text in (token, key, password, "ZENKEY_", "eyJhbGci") if text in shown] == []
    variables = step_pods(direct)["open_run"]["spec"]["containers"][0]["env"]
    assert {each["name"] for each in variables if "valueFrom" in each} == {"HF_TOKEN", "ZENML_STORE_API_TOKEN"}
    assert f"zenml-token-{direct.run.snapshot.id}" not in kubectl("get", "secrets")


def test_the_handed_off_checkpoint_trains_in_a_fresh_process(direct, cluster):
    folder = cluster.folder / "handoff"
    done = Process("handoff", "handoff", f"models:/{cluster.name}@ready", f"output_dir={folder}").finish()
    assert done.returncode == 0, done.stderr
    text = (ROOT / "tokext" / "samples" / "hindi.txt").read_text(encoding="utf-8")[:200]
    command = [sys.executable, "-c", TRAIN, done.stdout.strip(), text]
    trained = json.loads(subprocess.run(command, capture_output=True, text=True, check=True, env={}).stdout)
    manifest = json.loads(Path(folder, "handoff.json").read_text())
    assert manifest["model_uri"] == f"models:/{cluster.name}/{direct.report['version']}"
    assert manifest["vocab_size"] - 100 <= trained["newest"] < manifest["vocab_size"]
    assert trained["moved"] and trained["losses"][-1] < trained["losses"][0]


def test_a_bad_corpus_fails_the_command_with_its_error_name(direct, cluster):
    name, done = f"bad-{cluster.name}", direct.bad
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.splitlines()[-1].startswith("wrong_text_field: ")
    assert "Traceback" not in done.stderr
    tracked = cluster.mlflow.get_run(Client().get_pipeline_run(name).run_metadata["mlflow_run_id"])
    assert tracked.info.status == "FAILED"
    # This wording is the step's own, so a scheduled run, which no command waits for, is marked as well.
    assert tracked.data.tags["tokext.error"].startswith("count_words: wrong_text_field: ")
    assert not objects("pods", "-l", f"run_name={name},step_name=extend_tokenizer")
