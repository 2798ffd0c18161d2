"""`init_embeddings` and `eval_init`."""

from benchmarks.jobs import Work
from benchmarks.jobs.files import from_disk_to_disk
from benchmarks.jobs.model_peers import import_architecture
from tokext import EvalInitConfig, InitEmbeddingsConfig, eval_init, init_embeddings


def resize(model: str, tokenizer: str, output: str) -> Work:
    import_architecture(model)
    config = InitEmbeddingsConfig.parse({"base_model": model, "extended_tokenizer": tokenizer, "output_dir": output})
    return from_disk_to_disk(lambda: init_embeddings(config), model, output)


def bpb(model: str, corpus: str, length: int, stride: int) -> Work:
    import_architecture(model)
    keys = {"models": [model], "data_file": corpus, "max_length": length, "stride": stride, "device": "cpu"}
    config = EvalInitConfig.parse(keys)
    return lambda: next(iter(eval_init(config).results.values())).bpb
