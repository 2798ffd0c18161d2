"""Mistral's `tekken.json` as a transformers tokenizer, for the models that come with no `tokenizer.json`.

`AutoTokenizer` converts such a file too, but gives it no BOS or EOS, and needs mistral-common for the early ones.
"""

import logging
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tokext.formats import read_json, write_json

logger = logging.getLogger(__name__)

TEKKEN = "tekken.json"
# The first ids of a file that lists no special tokens.
_EARLY_SPECIAL_TOKENS = (
    *("<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]", "[TOOL_RESULTS]"),
    *("[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]", "[IMG_END]", "[PREFIX]", "[MIDDLE]"),
    *("[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_CONTENT]"),
)


def convert_tekken(file: Path, find: Callable[[str], Path | None]) -> Any:
    """The tokenizer in `file`, which starts a text with BOS as Mistral's does. `find` gives the files beside it."""
    from transformers.integrations.mistral.tokenizer import convert_tekken_tokenizer

    content = read_json(file)
    if content.get("special_tokens") is None:
        content["special_tokens"] = [
            {"rank": rank, "token_str": token, "is_control": True} for rank, token in enumerate(_EARLY_SPECIAL_TOKENS)
        ]
    config = find("tokenizer_config.json")
    with tempfile.TemporaryDirectory() as scratch:
        write_json(Path(scratch) / TEKKEN, content)
        for template in filter(None, map(find, ("chat_template.jinja", "chat_template.json"))):
            shutil.copy(template, scratch)
        stated = read_json(config).get("chat_template") if config else None
        tokenizer = convert_tekken_tokenizer(f"{scratch}/{TEKKEN}", stated)
    del tokenizer.init_kwargs["vocab_file"]
    tokenizer.vocab_file, tokenizer.add_bos_token = None, True  # type: ignore[misc]  # it has a setter
    if not tokenizer.chat_template:
        logger.warning("%s comes with no chat template. For a chat model, install mistral-common to make one.", file)
    return tokenizer
