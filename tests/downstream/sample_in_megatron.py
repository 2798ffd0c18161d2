"""What megatron-core samples from a hand-off's token files. It imports nothing of tokext's.

    python sample_in_megatron.py HANDOFF_JSON SEQUENCE_LENGTH

This prints JSON: the ids that start and end the documents, and for each way to name the data, what each set gave.
"""

import json
import sys
from pathlib import Path

from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
from megatron.core.datasets.indexed_dataset import IndexedDataset
from megatron.core.datasets.utils import get_blend_from_list
from megatron.core.tokenizers import MegatronTokenizer

SAMPLES = [200, 20, 20]


def sample(data, tokenizer, sequence_length):
    """For training, validation and test: how many samples came, and how many of their tokens end a document."""
    masks = {"reset_position_ids": False, "reset_attention_mask": False, "eod_mask_loss": False}
    config = GPTDatasetConfig(
        random_seed=0,
        sequence_length=sequence_length,
        tokenizer=tokenizer,
        create_attention_mask=False,
        **masks,
        **data,
    )
    assert not config.mock
    results = []
    datasets = BlendedMegatronDatasetBuilder(GPTDataset, SAMPLES, lambda: True, config).build()
    for dataset, count in zip(datasets, SAMPLES, strict=True):
        samples = [] if dataset is None else [dataset[index]["tokens"] for index in range(count)]
        results.append({"samples": len(samples), "ends": sum(int((each == tokenizer.eod).sum()) for each in samples)})
    return results


def main(path, sequence_length):
    handoff = json.loads(Path(path).read_text())
    bridge, files = handoff["megatron_bridge"], handoff["token_files"]["hindi"]
    options = bridge["tokenizer"].get("hf_tokenizer_kwargs", {})
    tokenizer = MegatronTokenizer.from_pretrained(
        bridge["tokenizer"]["tokenizer_model"], {"library": "huggingface"}, **options
    )
    blends = json.loads(Path(files["path"], "blend.json").read_text())
    ways = {
        "split": {"blend": get_blend_from_list(files["blend"]), "split": "9999,8,2"},
        "bridge": bridge["dataset"],
        "blend.json": {"blend_per_split": [get_blend_from_list(blends[name]) for name in ("train", "valid", "test")]},
    }
    result = {name: sample(data, tokenizer, int(sequence_length)) for name, data in ways.items()}
    shards = [IndexedDataset(prefix) for prefix in (files["blend"] + files["validation_blend"])[1::2]]
    result["documents"] = [len(shard) for shard in shards]
    result["first_ids"] = sorted({int(shard[index][0]) for shard in shards for index in range(len(shard))})
    result["last_ids"] = sorted({int(shard[index][-1]) for shard in shards for index in range(len(shard))})
    print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
