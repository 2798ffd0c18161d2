"""What a trainer does with tokext's output, in whichever transformers is installed. It imports nothing of tokext's.

    python load_and_save.py JOB.json

The job has `texts`, and `cases` of a `folder`, a `trust_remote_code` and perhaps a folder to `save_to`. For each case
in turn this prints a line of JSON: what the tokenizer gave, or the error.
"""

import json
import sys
from pathlib import Path

import transformers

ROLES = ("bos_token", "eos_token", "pad_token", "unk_token", "image_token")


def load_and_save(texts, folder, trust_remote_code, save_to=None):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=trust_remote_code)
    if save_to:
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, trust_remote_code=trust_remote_code)
        assert model.get_input_embeddings().num_embeddings >= len(tokenizer)
        model.save_pretrained(save_to)
        tokenizer.save_pretrained(save_to)
    ids = tokenizer(texts).input_ids
    return {
        "ids": ids,
        "decoded": tokenizer.batch_decode(ids),
        "size": len(tokenizer),
        "roles": {role: tokenizer.special_tokens_map.get(role) for role in ROLES},
        "chat_template": tokenizer.chat_template,
    }


def outcome(texts, case):
    try:
        return load_and_save(texts, **case)
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}"}


if __name__ == "__main__":
    sys.modules["kernels"] = None  # the project's release of this optional package is too new for 5.0 to 5.3
    job = json.loads(Path(sys.argv[1]).read_text())
    for case in job["cases"]:
        print(json.dumps(outcome(job["texts"], case)))
