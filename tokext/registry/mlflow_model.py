"""The files that make a stored checkpoint an MLflow model. They point at its weights, and copy only its tokenizer."""

import shutil
from importlib.metadata import version
from pathlib import Path

import yaml

from tokext.formats import read_json
from tokext.tokenizer.save import TOKENIZER_FILES

MLFLOW_FILES = ("MLmodel", "components", "registered_model_meta")
"""What lies beside a checkpoint for MLflow's loaders, and what they leave there. No digest or hand-off includes it."""
_ENVIRONMENT = "components/python_env.yaml"


def write_mlflow_model(checkpoint: Path, folder: Path, run_id: str) -> None:
    """Write into `folder` what MLflow's `transformers` and `pyfunc` loaders need to find beside `checkpoint`."""
    from mlflow.models import Model, ModelSignature
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

    (tokenizer := folder / "components" / "tokenizer").mkdir(parents=True)
    # With config.json, which bears on how a tokenizer loads.
    for path in filter(Path.exists, (checkpoint / name for name in (*TOKENIZER_FILES, "config.json"))):
        (shutil.copytree if path.is_dir() else shutil.copyfile)(path, tokenizer / path.name)
    packages = [f"{name}=={version(name).partition('+')[0]}" for name in ("transformers", "torch")]
    (folder / _ENVIRONMENT).write_text(yaml.safe_dump({"dependencies": ["mlflow", *packages]}))

    config, text = read_json(checkpoint / "config.json"), Schema([ColSpec("string")])
    options = ParamSchema([ParamSpec("max_new_tokens", "long", 64), ParamSpec("do_sample", "boolean", False)])
    own_code = config.get("architectures") if "auto_map" in config else None  # MLflow finds it by the class's name
    model = Model(run_id=run_id, signature=ModelSignature(text, text, options))
    model.add_flavor("python_function", loader_module="mlflow.transformers", env={"virtualenv": _ENVIRONMENT})
    model.add_flavor(
        "transformers",
        task="text-generation",
        instance_type="TextGenerationPipeline",
        pipeline_model_type=own_code[0] if own_code else "AutoModelForCausalLM",
        model_binary=".",
        components=["tokenizer"],
        tokenizer_type="AutoTokenizer",
        transformers_version=version("transformers"),
    )
    model.save(folder / "MLmodel")
