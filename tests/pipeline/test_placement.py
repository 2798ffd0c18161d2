"""What reaches each orchestrator, from stacks that `tokext stack` registered. Nothing is submitted."""

import socket
import uuid
from pathlib import Path

import pytest
import yaml
from zenml.client import Client
from zenml.orchestrators import base_orchestrator
from zenml.zen_stores.sql_zen_store import SqlZenStore

from tokext.cli.main import main
from tokext.config.pipeline import PipelineConfig
from tokext.config.stack import StackConfig
from tokext.errors import TokextError
from tokext.ops.stack import register_stack
from tokext.pipelines.extend_and_eval import extend_and_eval
from tokext.pipelines.kubeflow import TokextKubeflowOrchestrator
from tokext.pipelines.runtime.pods import GPU, pods
from tokext.pipelines.sweep import sweep

STEPS = ["count_shard_0", "count_shard_1", "init_embeddings", "score_base"]
BERT = {"output_averaging": "bert_weighted"}
CLUSTER = {
    "hf_token_secret": "huggingface",
    "checkpoint_size": "60Gi",
    "cpu": {"cpus": 2, "memory": "8Gi"},
    "gpu": {
        "gpus": 2,
        "memory": "96Gi",
        "node_selector": {"pool": "h100"},
        "tolerations": [{"key": GPU, "operator": "Exists"}],
    },
    "steps": {"extend_tokenizer": {"memory": "64Gi"}},
}


def placed(**keys):
    pipeline = extend_and_eval.copy()
    pipeline.prepare(count_shards=2, **keys)
    found = pods(PipelineConfig.parse(keys).cluster, pipeline.invocations)
    return {name: found[name].as_configured() for name in STEPS}


@pytest.mark.parametrize(
    ("keys", "gpus"),
    [
        ({}, [0, 0, 0, 1]),
        ({"eval_init": {"device": "cpu"}}, [0, 0, 0, 0]),
        ({"cluster": {"gpu": {"gpus": 0}}}, [0, 0, 0, 0]),
        ({"init_embeddings": {"subword": BERT}}, [0, 0, 1, 1]),
        ({"init_embeddings": {"subword": BERT | {"device": "cpu"}}}, [0, 0, 0, 1]),
        ({"init_embeddings": {"subword": BERT, "method": "focus"}}, [0, 0, 0, 1]),
        ({"init_embeddings": {"subword": BERT}, "cluster": {"gpu": {"gpus": 0}}}, [0, 0, 0, 0]),
        ({"cluster": {"gpu": {"gpus": 4}, "steps": {"init_embeddings": {"gpus": 1}}}}, [0, 0, 1, 4]),
    ],
)
def test_which_steps_get_gpus(keys, gpus):
    assert [pod["gpus"] for pod in placed(**keys).values()] == gpus


def test_a_steps_keys_beat_its_kinds_which_beat_its_pools():
    steps = {"count_shard": {"cpus": 8, "disk": "1Gi"}, "count_shard_1": {"cpus": 16}, "init_embeddings": {"gpus": 1}}
    found = placed(cluster=CLUSTER | {"steps": steps})
    assert found["count_shard_0"] == {"gpus": 0, "cpus": 8, "memory": "8Gi", "disk": "1Gi"}
    assert found["count_shard_1"] == found["count_shard_0"] | {"cpus": 16}
    assert found["init_embeddings"]["node_selector"] == {"pool": "h100"}
    assert found["init_embeddings"]["disk"] == f"{132 * 1024}Mi"


@pytest.mark.parametrize(
    ("cluster", "message"),
    [
        (
            {"steps": {"score_bse": {}}},
            "unknown_key: `cluster.steps.score_bse` is not a step. Did you mean `score_base`",
        ),
        ({"steps": {"score_base": {"memry": "1Gi"}}}, "unknown_key: .* Did you mean `cluster.steps.score_base.memory`"),
        (
            {"gpu": {"tolerations": [{"key": "a", "efect": "NoSchedule"}]}},
            "unknown_key: .* Did you mean `cluster.gpu.tolerations.0.effect`",
        ),
        ({"cpu": {"memory": "64"}}, "invalid_value: `cluster.cpu.memory`"),
        ({"cpu": {"memory": "६४Gi"}}, "invalid_value: `cluster.cpu.memory`"),
        ({"cpu": {"cpus": "0m"}}, "invalid_value: `cluster.cpu.cpus`"),
        ({"hf_token_secret": "My_Secret"}, "invalid_value: `cluster.hf_token_secret`"),
    ],
)
def test_bad_placement_is_refused(cluster, message):
    with pytest.raises(TokextError, match=message):
        placed(cluster=cluster)


@pytest.fixture
def stack_keys():
    with socket.socket() as store:  # bound but not listening: a call to the bucket would fail the test
        store.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{store.getsockname()[1]}"
        yield {
            "name": f"s{uuid.uuid4().hex}",
            "context": "none",
            "image": "registry.invalid/tokext:1",
            "artifact_store": "s3://bucket/zenml",
            "s3_endpoint": url,
            "mlflow_uri": url,
            "credentials_secret": "credentials",
            "cache_claim": "cache",
        }


@pytest.fixture
def register(stack_keys, monkeypatch):
    monkeypatch.setattr(SqlZenStore, "is_local_store", lambda _: False)
    monkeypatch.setenv("ZENML_SKIP_STACK_VALIDATION", "true")
    before = Client().active_stack_model.id
    yield lambda **keys: register_stack(StackConfig.parse(stack_keys | keys))
    Client().activate_stack(before)


def test_a_stack_is_refused_without_a_server_or_with_a_password(stack_keys, capsys):
    overrides = [f"{key}={value}" for key, value in stack_keys.items()]
    assert main(["stack", *overrides]) == 2
    assert capsys.readouterr().err.splitlines()[-1].startswith("zenml_server_required: ")
    assert main(["stack", *overrides, "mlflow_uri=https://me:hunter2@mlflow.invalid"]) == 2
    error = capsys.readouterr().err
    assert error.startswith("invalid_value: `mlflow_uri` holds a credential") and "hunter2" not in error


@pytest.mark.parametrize("orchestrator", ["kubernetes", "kubeflow"])
def test_registering_is_idempotent(register, orchestrator):
    assert set(register(orchestrator=orchestrator).values()) == {"created"}
    assert set(register(orchestrator=orchestrator).values()) == {"unchanged"}
    assert register(orchestrator=orchestrator, image="registry.invalid/tokext:2")["stack"] == "updated"
    assert Client().active_stack_model.labels == {"tokext.image": "registry.invalid/tokext:2"}
    with pytest.raises(TokextError, match="stack_conflict"):
        register(orchestrator=orchestrator, artifact_store="s3://elsewhere")


def test_kubernetes_settings_join_the_stacks_and_yield_to_zenmls_keys(register):
    register()
    own = {"score_base": {"settings": {"orchestrator": {"pod_settings": {"node_selectors": {"zone": "a"}}}}}}
    pipeline = extend_and_eval.copy()
    pipeline.prepare(cluster=CLUSTER)
    snapshot, _, _ = pipeline._compile(steps=own)
    step = snapshot.step_configurations["score_base"]
    pod = Client().active_stack.orchestrator.get_settings(step).pod_settings
    assert pod.resources["limits"] == {"memory": "96Gi", GPU: "2"}
    assert pod.node_selectors == {"pool": "h100", "zone": "a"}
    assert pod.env_from == [{"secretRef": {"name": "credentials"}}]
    assert step.config.retry.max_retries == 2
    assert (step.config.environment, step.config.parameters["keys"]["dtype"]) == (
        {"TOKEXT_REQUIRE_GPU": "1"},
        "bfloat16",
    )
    assert not snapshot.step_configurations["extend_tokenizer"].config.environment
    assert step.config.docker_settings.parent_image == "registry.invalid/tokext:1"
    assert all(not each.step.configuration.settings for each in pipeline.invocations.values())


@pytest.mark.parametrize(
    ("cpus", "shared", "workers"),
    [
        (None, {}, []),
        ("500m", {}, ["1"]),
        (2.5, {"requests": {"cpu": "8"}}, ["2"]),
        (None, {"requests": {"cpu": "8000m"}}, ["8"]),
        (2, {"limits": {"cpu": "8"}}, []),
    ],
)
def test_a_pod_with_no_cpu_limit_gets_a_worker_for_each_core_it_requests(register, tmp_path, cpus, shared, workers):
    register()
    proxy = {"name": "NO_PROXY", "value": "*"}
    run = {
        "parameters": {"cluster": {"cpu": {"cpus": cpus}}},
        "settings": {"orchestrator": {"pod_settings": {"env": [proxy], "resources": shared}}},
    }
    (tmp_path / "run.yaml").write_text(yaml.safe_dump(run))
    pipeline = extend_and_eval.with_options(config_path=str(tmp_path / "run.yaml"))
    pipeline.prepare()
    step = pipeline._compile(**pipeline._run_args)[0].step_configurations["count_words"]
    pod = Client().active_stack.orchestrator.get_settings(step).pod_settings
    assert pod.env == [*({"name": "TOKEXT_WORKERS", "value": each} for each in workers), proxy]
    assert pod.resources["limits"] == shared.get("limits", {})
    assert not step.config.environment, "more cores would void the cache"


def test_a_sweeps_groups_wait_only_for_their_inputs_and_only_steps_that_run_a_model_get_gpus(register):
    register()
    pipeline = sweep.copy()
    cluster = CLUSTER | {"steps": {"build_arms": {"memory": "64Gi"}, "count_shard": {"memory": "1Gi"}}}
    engines = ["baseline", {"subword": {"input_averaging": "bert_weighted"}}]
    pipeline.prepare(cluster=cluster, engines=engines, corpus_sizes=[50], count_shards=2)
    steps = pipeline._compile()[0].step_configurations
    settings = Client().active_stack.orchestrator.get_settings
    limits = {name: settings(step).pod_settings.resources["limits"] for name, step in steps.items()}
    groups = [name for name in steps if name.startswith("build_arms")]
    assert [limits[name]["memory"] for name in [*groups, "count_shard_50_1"]] == [*["64Gi"] * 3, "1Gi"]
    waited_for = {upstream for name in groups for upstream in steps[name].spec.upstream_steps}
    assert waited_for == {"open_sweep", "gather_texts", "count_words", "count_words_50"}
    scoring = {"score_base", "score_checkpoint_0", "score_checkpoint_1"}
    assert {name for name in steps if GPU in limits[name]} == {"init_embeddings_1", *scoring}


def test_requests_reach_the_compiled_kubeflow_spec(register, monkeypatch):
    register(orchestrator="kubeflow", kubeflow_scratch_class="open")
    compiled = []

    def upload(_, snapshot, pipeline_file_path, run_name):
        compiled.append(Path(pipeline_file_path).read_text())

    monkeypatch.setattr(TokextKubeflowOrchestrator, "_upload_and_run_pipeline", upload)
    token = {"ZENML_STORE_API_TOKEN": "the-token"}
    monkeypatch.setattr(base_orchestrator, "get_config_environment_vars", lambda **_: ({}, token))
    # ZenML's orchestrator, too, returns nothing when it can't upload. That must not pass for a run.
    with pytest.raises(TokextError, match="pipeline_failed"):
        extend_and_eval.with_options(enable_pipeline_logs=False)(cluster=CLUSTER, count_shards=2)

    spec, platform = yaml.safe_load_all(compiled[0])
    containers = {name: each["container"] for name, each in spec["deploymentSpec"]["executors"].items()}
    resources = {name.removeprefix("exec-"): each["resources"] for name, each in containers.items()}
    assert {name for name in resources if "accelerator" in resources[name]} == {"score-base", "score-checkpoint"}
    accelerator = resources["score-checkpoint"]["accelerator"]
    assert (accelerator["resourceType"], accelerator["resourceCount"]) == (GPU, "2")
    memory = [resources[name]["resourceMemoryRequest"] for name in ("score-base", "extend-tokenizer", "count-shard-1")]
    assert memory == ["96Gi", "64Gi", "8Gi"]
    assert {each["image"] for each in containers.values()} == {"registry.invalid/tokext:1"}
    assert spec["root"]["dag"]["tasks"]["score-base"]["retryPolicy"]["maxRetryCount"] == 2
    assert "count-shard-1" in spec["root"]["dag"]["tasks"]["count-words"]["dependentTasks"]

    pod = platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"]["exec-score-checkpoint"]
    assert pod["nodeSelector"]["labels"] == {"pool": "h100"}
    assert pod["tolerations"] == [{"key": GPU, "operator": "Exists"}]
    (scratch,) = pod["genericEphemeralVolume"]
    assert (scratch["size"], scratch["storageClassName"]) == (f"{66 * 1024}Mi", "open")
    assert pod["pvcMount"][0]["mountPath"] == "/cache"
    from_secrets = {key["envVar"] for secret in pod["secretAsEnv"] for key in secret["keyToEnv"]}
    assert {"HF_TOKEN", "ZENML_STORE_API_KEY", "AWS_SECRET_ACCESS_KEY"} <= from_secrets
    assert "the-token" not in compiled[0]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"context": None}, "missing_key: `context` is not set"),
        ({"kubeflow_scratch_class": "open"}, "invalid_value: .* Set `orchestrator: kubeflow`"),
        ({"orchestrator": "kubeflow", "kubeflow_url": "https://a.invalid"}, "invalid_value: .* Remove `context`"),
        ({"orchestrator": "kubeflow", "kubeflow_token_file": "/token"}, "missing_key: .* needs `kubeflow_url`"),
        ({"kubeflow_url": "https://me:word@a.invalid"}, "invalid_value: `kubeflow_url` holds a credential"),
        ({"mlflow_ui_url": "https://me:word@a.invalid"}, "invalid_value: `mlflow_ui_url` holds a credential"),
    ],
)
def test_stack_keys_that_cannot_work_are_refused(stack_keys, keys, message):
    with pytest.raises(TokextError, match=message):
        StackConfig.parse(stack_keys | keys)


def test_the_browsers_addresses_come_and_go_with_their_keys(register):
    register(mlflow_ui_url="https://m.invalid", zenml_ui_url="https://z.invalid")
    variables = Client().get_stack(Client().active_stack_model.id).environment
    assert (variables["TOKEXT_MLFLOW_UI_URL"], variables["TOKEXT_ZENML_UI_URL"]) == (
        "https://m.invalid",
        "https://z.invalid",
    )
    register()
    assert not [name for name in Client().get_stack(Client().active_stack_model.id).environment if "_UI_" in name]


def test_the_stock_kubeflow_orchestrator_is_refused(register, stack_keys):
    register()
    client = Client()
    stock = client.create_stack_component(f"{stack_keys['name']}-stock", "kubeflow", "orchestrator", {})
    client.update_stack(stack_keys["name"], component_updates={"orchestrator": [stock.id]})
    client.activate_stack(stack_keys["name"])
    with pytest.raises(TokextError, match="unsupported_orchestrator"):
        extend_and_eval.with_options(enable_pipeline_logs=False)()
