import pytest

from tokext import TokextError
from tokext.config.pipeline import PipelineConfig


def test_focus_refuses_one_languages_published_vectors_for_several():
    text = {"corpus": {"path": "text.txt"}}
    keys = {"languages": {"hindi": text, "marathi": text}}
    with pytest.raises(TokextError, match=r"^missing_fasttext: .*hindi, marathi"):
        PipelineConfig.parse({**keys, "init_embeddings": {"method": "focus"}})
    config = PipelineConfig.parse({**keys, "init_embeddings": {"method": "focus", "focus": text}})
    assert list(config.init_embeddings.engine_options.corpora) == ["corpus"]
