"""A checkpoint's model card. The base's own would describe, and load, the model that was not extended."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub.repocard import metadata_load

from tokext.artifacts import Checkpoint
from tokext.languages import profiles
from tokext.storage.paths import expand_home
from tokext.storage.urls import is_url, redact

CARD, BASE_CARD = "README.md", "README.base.md"
_TAG = "tokext"
_UNTRAINED = "The new rows are initialized but not trained, so the model **needs continued pretraining** before use."
_TEXT = """---
{metadata}---

# {base}, with an extended vocabulary

This is {base} with a tokenizer that tokext extended (languages: {languages}). It has {vocab_size:,} tokens, of which
the last extension added {new_tokens:,}{removal}. {state}

```python
from transformers import AutoModelForCausalLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained("path/to/this/folder")
model = AutoModelForCausalLM.from_pretrained("path/to/this/folder")
```

Always use the tokenizer in this folder. `init_summary.json` says how the new rows were made.

## Licence and credit

The architecture and the original weights are the work of the authors of {base}, and its licence ({licence}) applies.
{credit}
"""


def markdown_text(text: str) -> str:
    """`text` on one line, escaped so that Markdown shows it as it is."""
    return re.sub(r"[\\`*_\[\]<>&|~#$]", r"\\\g<0>", " ".join(text.split()))


def write_card(folder: Path, base_model: str, languages: Sequence[str], *, trained: bool = False) -> None:
    """Write the checkpoint's card. The base's, which has been copied to `folder`, gives the licence and is kept."""
    earlier: dict[str, Any] = {}
    with suppress(OSError, ValueError, yaml.YAMLError):  # a base needs no card, and a card no valid metadata
        earlier = metadata_load(folder / CARD) or {}
    if _TAG in _listed(earlier.get("tags")):  # the card is one of ours, and names the original model
        base_model = str(earlier.get("base_model"))
    else:
        base_model = _public_name(base_model)
        if (folder / CARD).exists():
            (folder / CARD).replace(folder / BASE_CARD)
    codes = [code for name in languages if name in profiles() for code in profiles()[name].codes[:1]]
    metadata: dict[str, Any] = {
        "base_model": base_model,
        "language": list(dict.fromkeys([*_listed(earlier.get("language")), *codes])),
        **{key: earlier[key] for key in ("license", "license_name", "license_link") if key in earlier},
        "library_name": "transformers",
        "pipeline_tag": "text-generation",
        "tags": [_TAG],
    }
    summary = Checkpoint(folder).summary
    removed = summary["base_vocab_size"] + summary["new_tokens"] - summary["vocab_size"]
    state = _UNTRAINED if summary["new_tokens"] else ""
    text = _TEXT.format(
        metadata=yaml.safe_dump(metadata, sort_keys=False, allow_unicode=True),
        base=markdown_text(base_model),
        languages=markdown_text(", ".join(metadata["language"]) or "not stated"),
        state="It has been trained since then." if trained else state,
        removal=f" and removed {removed:,}, whose ids now mean other text" if removed > 0 else "",
        licence=markdown_text(str(earlier.get("license_name") or earlier.get("license") or "see the base")),
        credit=f"Its own card is [{BASE_CARD}]({BASE_CARD})." if (folder / BASE_CARD).exists() else "",
        vocab_size=summary["vocab_size"],
        new_tokens=summary["new_tokens"],
    )
    (folder / CARD).write_text(text.rstrip() + "\n", encoding="utf-8")


def _public_name(base_model: str) -> str:
    """A Hub id as it is, and of a folder or URL only the last part: its location means nothing to a reader."""
    if is_url(base_model):
        return Path(redact(base_model)).name
    if expand_home(base_model).is_dir():
        return expand_home(base_model).resolve().name
    return base_model


def _listed(value: Any) -> list[str]:
    """A metadata field that may be one value or a list. YAML reads Norwegian's code, `no`, as False."""
    if not isinstance(value, list):
        value = [value]
    return ["no" if each is False else str(each) for each in value if each is not None]
