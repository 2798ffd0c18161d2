"""The descriptions on MLflow's pages of a version and of a model. One that a person has written or edited stays."""

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion

from tokext.registry.runs import ZENML_URL_TAG, markdown, page_of
from tokext.report import REPORT
from tokext.report.versions import model_description
from tokext.storage.digests import json_digest

DESCRIPTION_TAG = "tokext.description_digest"
NOTES_TAG = "tokext.description_notes"
_MAX_CHARS, _MAX_NOTE_CHARS = 5000, 2000


def describe(client: MlflowClient, version: ModelVersion, text: str, run_id: str) -> None:
    """Describe a version as the run `run_id` has just judged it, under links to that run's report and to ZenML."""
    version, zenml_url = _current(client, version), client.get_run(run_id).data.tags.get(ZENML_URL_TAG)
    links = [f"[Read the report]({page_of(client, run_id, f'/artifacts/{REPORT}')})"]
    links += [f"[Open its run in ZenML](<{zenml_url}>)"] if zenml_url else []
    if _is_ours(version.description, version.tags):
        _write(client, version, "\n\n".join(filter(None, [version.tags.get(NOTES_TAG), " · ".join(links), text])))
    describe_model(client, version.name)


def note_on_version(client: MlflowClient, version: ModelVersion, note: str) -> None:
    """Put a sentence at the top of a version's description, where later runs keep it."""
    version, line = _current(client, version), f"**{markdown(note)}**"
    notes = f"{line}\n\n{version.tags.get(NOTES_TAG, '')}".strip()[:_MAX_NOTE_CHARS]
    client.set_model_version_tag(version.name, version.version, NOTES_TAG, notes)
    text = f"{line}\n\n{version.description or ''}".strip()
    if _is_ours(version.description, version.tags):
        _write(client, version, text)
    elif len(text) <= _MAX_CHARS:
        client.update_model_version(version.name, version.version, text)


def describe_model(client: MlflowClient, name: str) -> None:
    """Describe a model by the aliases that it has now."""
    model = client.get_registered_model(name)
    text = model_description(name, model.aliases)
    if text != model.description and _is_ours(model.description, model.tags):
        client.update_registered_model(name, text)
        client.set_registered_model_tag(name, DESCRIPTION_TAG, json_digest(text))


def _current(client: MlflowClient, version: ModelVersion) -> ModelVersion:
    return client.get_model_version(version.name, version.version)


def _is_ours(description: str | None, tags: dict[str, str]) -> bool:
    return not description or tags.get(DESCRIPTION_TAG) == json_digest(description)


def _write(client: MlflowClient, version: ModelVersion, text: str) -> None:
    client.update_model_version(version.name, version.version, text[:_MAX_CHARS])
    client.set_model_version_tag(version.name, version.version, DESCRIPTION_TAG, json_digest(text[:_MAX_CHARS]))
