"""What our materializers share: versioned JSON files, and a page that describes the artifact."""

import gzip
import json
import zlib
from contextlib import suppress
from typing import Any, ClassVar

from zenml.enums import VisualizationType
from zenml.materializers.base_materializer import BaseMaterializer

from tokext.errors import TokextError
from tokext.formats import FORMAT_VERSION, check_format, flatten
from tokext.materializers.previews import PREVIEW_ROWS, Table, preview_page
from tokext.materializers.sources import pin_source
from tokext.storage.urls import redact, redact_values

__all__ = ["DAMAGE_MARK", "PREVIEW_ROWS", "Table", "TokextMaterializer"]

DAMAGE_MARK = "damaged"


class TokextMaterializer(BaseMaterializer):
    """The base of our materializers: versioned JSON files, ZenML metadata, and an HTML page for the dashboard."""

    SKIP_REGISTRATION: ClassVar[bool] = True
    DAMAGE_ERROR: ClassVar[str] = "artifact_corrupt"

    def __init_subclass__(cls) -> None:
        for recorded in (cls, *cls.ASSOCIATED_TYPES):
            pin_source(recorded)

    def facts(self, data: Any) -> dict[str, Any]:
        """The artifact's metadata, which also ends its page."""
        raise NotImplementedError

    def lead(self, data: Any) -> str:
        """The sentence that opens the artifact's page: by default, the one that documents its class."""
        return str(type(data).__doc__).partition("\n")[0].replace("`", "")

    def previews(self, data: Any) -> list[Table]:
        """Tables that follow the lead on the artifact's page."""
        return []

    def extract_metadata(self, data: Any) -> dict[str, Any]:
        return {key: redact_values(value) for key, value in self.facts(data).items() if value is not None}

    def page(self, data: Any) -> str:
        """The artifact's HTML page in ZenML's dashboard."""
        facts = [
            fact for fact in flatten(self.extract_metadata(data)) if fact[0] != "format_version" and _fits(fact[1])
        ]
        return preview_page(redact(self.lead(data)), [*self.previews(data), ("Details", facts)])

    def save_visualizations(self, data: Any) -> dict[str, VisualizationType]:
        uri = f"{self.uri}/visualization.html"
        with self.artifact_store.open(uri, "wb") as file:
            file.write(self.page(data).encode())
        return {uri: VisualizationType.HTML}

    def write_json(self, name: str, data: dict[str, Any]) -> None:
        """Store `data` in the artifact with its format version, compressed if `name` ends in `.gz`."""
        payload = json.dumps({"format_version": FORMAT_VERSION, **data}, ensure_ascii=False).encode()
        with self.artifact_store.open(f"{self.uri}/{name}", "wb") as file:
            file.write(gzip.compress(payload, compresslevel=1) if name.endswith(".gz") else payload)

    def read_json(self, name: str) -> dict[str, Any]:
        """What `write_json` stored under `name`."""
        try:
            with self.artifact_store.open(f"{self.uri}/{name}", "rb") as file:
                payload = file.read()
            data: dict[str, Any] = json.loads(gzip.decompress(payload) if name.endswith(".gz") else payload)
        except (EOFError, FileNotFoundError, ValueError, gzip.BadGzipFile, zlib.error):
            raise self.damaged(name) from None
        check_format(data, self.uri)
        return data

    def damaged(self, name: str) -> TokextError:
        """The error for a stored file that is missing or altered. A mark takes the artifact out of the cache."""
        with suppress(OSError), self.artifact_store.open(f"{self.uri}/{DAMAGE_MARK}", "wb") as mark:
            mark.write(name.encode())
        cause = f"{name} in the artifact {redact(self.uri)} is missing or damaged"
        return TokextError(self.DAMAGE_ERROR, cause, "Run the pipeline again, which rebuilds it.")


def _fits(value: Any) -> bool:
    """Whether a value has something to show in one cell. An empty list hasn't, and a list of records needs a table."""
    return value != [] and not (isinstance(value, list) and isinstance(value[0], dict))
