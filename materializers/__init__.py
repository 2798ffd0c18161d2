"""How our artifacts are stored. ZenML records these classes by import path, so they keep their names."""
