"""Settings and fixtures that all tests share."""

import os
import tempfile
from functools import cache
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

_STATE = tempfile.TemporaryDirectory(prefix="tokext-tests-")
for name in [name for name in os.environ if name.startswith(("ZENML_", "MLFLOW_"))]:
    del os.environ[name]
os.environ.update(
    ZENML_ANALYTICS_OPT_IN="false",
    MLFLOW_DISABLE_TELEMETRY="true",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_UPDATE_DOWNLOAD_COUNTS="0",
    DO_NOT_TRACK="1",
    AWS_EC2_METADATA_DISABLED="true",
    # Forking a process as large as pytest's costs more than most tests do. Those of `workers` set the key.
    TOKEXT_WORKERS="1",
    ZENML_CONFIG_PATH=f"{_STATE.name}/zenml",
    TOKEXT_HOME=f"{_STATE.name}/tokext",
    HF_MODULES_CACHE=f"{_STATE.name}/modules",
    HF_DATASETS_CACHE=f"{_STATE.name}/datasets",
)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

HUB_BASES = {
    "gpt2": "openai-community/gpt2",
    "smollm2": "HuggingFaceTB/SmolLM2-135M",
    "pythia": "EleutherAI/pythia-70m",
    "xlmr": "FacebookAI/xlm-roberta-base",
}


def _folder_from(variable, holds):
    if not os.environ.get(variable):
        pytest.skip(f"set {variable} to a folder of {holds}")
    return Path(os.environ[variable])


@cache
def _hubs_refusal(model_id):
    """Why the Hub withholds the model, as a mirror may, or None. Its own client is asked, so our faults still fail."""
    from huggingface_hub import snapshot_download

    try:
        snapshot_download(model_id, allow_patterns="config.json")
    except OSError as error:
        status = getattr(getattr(error.__cause__ or error, "response", None), "status_code", None)
        if status not in (403, 404):
            raise
        return f"the Hub answers {status} for {model_id}"
    return None


@pytest.fixture(scope="session")
def corpora():
    return _folder_from("TOKEXT_TEST_CORPORA", "real corpora (see docs/development.md)")


@pytest.fixture(scope="session")
def real_base():
    """Maps tekken, llama3, qwen2, mistral7b, gemma3, gpt2, smollm2, pythia or xlmr to a `model_id`."""
    folder = _folder_from("TOKEXT_TEST_TOKENIZERS", "real tokenizers (see docs/development.md)")

    def model_id(name):
        if name == "gemma3":
            from tests.real_gemma import write_gemma3

            write_gemma3(folder / name)
        if name in HUB_BASES and (reason := _hubs_refusal(HUB_BASES[name])):
            pytest.skip(reason)
        return HUB_BASES.get(name) or str(folder / name)

    return model_id
