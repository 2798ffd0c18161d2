"""What megatron-core makes of a folder of token files. It imports nothing of tokext's.

    python read_in_megatron.py FOLDER TOKENIZER SCRATCH

This prints JSON: each document's ids, some training samples from the blend, and whether Megatron's own writer gives
the same files.
"""

import json
import sys
from pathlib import Path

import torch
from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
from megatron.core.datasets.indexed_dataset import DType, IndexedDataset, IndexedDatasetBuilder
from megatron.core.datasets.utils import get_blend_from_list
from megatron.core.tokenizers import MegatronTokenizer

SAMPLES, SEQUENCE_LENGTH = 20, 32


def read_documents(prefix):
    dataset = IndexedDataset(prefix)  # its arrays are views of a map that closes with it
    return [dataset[index].tolist() for index in range(len(dataset))]


def is_written_alike(prefix, documents, vocab_size, scratch):
    builder = IndexedDatasetBuilder(f"{scratch}/own.bin", DType.optimal_dtype(vocab_size))
    for ids in documents:
        builder.add_document(torch.tensor(ids), [len(ids)])
    builder.finalize(f"{scratch}/own.idx")
    return all(
        Path(f"{scratch}/own.{extension}").read_bytes() == Path(f"{prefix}.{extension}").read_bytes()
        for extension in ("bin", "idx")
    )


def training_samples(blend, tokenizer):
    config = GPTDatasetConfig(
        random_seed=0,
        sequence_length=SEQUENCE_LENGTH,
        blend=blend,
        split="1,0,0",
        tokenizer=tokenizer,
        reset_position_ids=False,
        reset_attention_mask=False,
        eod_mask_loss=False,
    )
    train, _, _ = BlendedMegatronDatasetBuilder(GPTDataset, [SAMPLES, 0, 0], lambda: True, config).build()
    return [train[index]["tokens"].tolist() for index in range(SAMPLES)]


def main(folder, tokenizer_folder, scratch):
    blend = get_blend_from_list(json.loads(Path(folder, "tokens.json").read_text())["blend"])
    tokenizer = MegatronTokenizer.from_pretrained(tokenizer_folder, {"library": "huggingface"})
    shards = {prefix: read_documents(prefix) for prefix in blend[0]}
    result = {
        "documents": [ids for documents in shards.values() for ids in documents],
        "samples": training_samples(blend, tokenizer),
        "end_of_document": tokenizer.eod,
        "written_alike": [is_written_alike(*shard, tokenizer.vocab_size, scratch) for shard in shards.items()],
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
