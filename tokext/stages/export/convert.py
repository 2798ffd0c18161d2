"""A script that runs llama.cpp's converter: `convert.py FOLDER PATTERN ARGUMENT...`.

FOLDER holds the converter, which has no option to name a built-in pattern. An empty PATTERN leaves the choice to it.
"""

import sys
from importlib import import_module

if __name__ == "__main__":
    folder, pattern = sys.argv.pop(1), sys.argv.pop(1)
    sys.path.insert(0, folder)
    converter = import_module("convert_hf_to_gguf")
    if pattern:
        import_module("conversion.base").TextModel.get_vocab_base_pre = lambda self, tokenizer: pattern
    converter.main()
