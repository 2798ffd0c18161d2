"""How ZenML stores and shows tokext's artifacts. Importing this package registers a materializer for each type."""

from tokext.materializers import folders, id_remap, reports, sweeps, texts, token_files

__all__ = ["folders", "id_remap", "reports", "sweeps", "texts", "token_files"]
