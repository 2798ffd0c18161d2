"""A script that runs llama.cpp's converter: `convert.py FOLDER PATTERN MODEL OPTION...`.

FOLDER holds the converter, which has no option to name a built-in pattern. An empty PATTERN leaves the choice to it.
"""

import json
import sys
from importlib import import_module
from pathlib import Path

if __name__ == "__main__":
    folder, pattern = sys.argv.pop(1), sys.argv.pop(1)
    sys.path.insert(0, folder)
    converter = import_module("convert_hf_to_gguf")
    if pattern:
        import_module("conversion.base").TextModel.get_vocab_base_pre = lambda self, tokenizer: pattern
    # It takes any Llama with 49,152 rows for Granite, and turns its BOS off.
    adds_bos = json.loads(Path(sys.argv[1], "tokenizer_config.json").read_bytes())["add_bos_token"]
    writer = import_module("gguf").GGUFWriter
    write_bos = writer.add_add_bos_token
    writer.add_add_bos_token = lambda self, value: write_bos(self, adds_bos)
    converter.main()
