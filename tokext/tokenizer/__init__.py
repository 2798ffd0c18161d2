"""BPE tokenizers as data: reading, editing and writing them without losing a field."""
