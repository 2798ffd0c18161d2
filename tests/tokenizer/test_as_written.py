from tokenizers import Tokenizer, models
from transformers import BertTokenizer

from tests.tiny_models import edit_json
from tests.tiny_tokenizers import TRAINING_TEXT, write_tokenizer
from tokext import EvaluateConfig, evaluate
from tokext.artifacts import ModelRef
from tokext.tokenizer.as_written import load_as_written
from tokext.tokenizer.load import load_tokenizer


def test_a_base_encodes_as_its_file_does_although_its_class_drops_the_pattern(tmp_path):
    base = write_tokenizer(tmp_path, "specials_first")
    edit_json(base / "tokenizer_config.json", tokenizer_class="GPT2Tokenizer")
    written = [each.ids for each in Tokenizer.from_file(str(base / "tokenizer.json")).encode_batch(TRAINING_TEXT)]
    assert load_tokenizer(ModelRef(str(base))).hf(TRAINING_TEXT).input_ids != written
    loaded = load_as_written(ModelRef(str(base)))
    assert loaded.hf(TRAINING_TEXT).input_ids == written
    assert [each.ids for each in loaded.bpe.backend.encode_batch(TRAINING_TEXT)] == written
    (tmp_path / "text.txt").write_text("\n".join(TRAINING_TEXT))
    report = evaluate(EvaluateConfig.parse({"tokenizer": base, "corpus": {"path": tmp_path / "text.txt"}}))
    assert report.totals.tokens == sum(map(len, written))


def test_a_tokenizer_that_cannot_be_extended_still_loads(tmp_path):
    BertTokenizer().save_pretrained(tmp_path)
    assert isinstance(load_as_written(ModelRef(str(tmp_path))).hf.backend_tokenizer.model, models.WordPiece)
