"""Token files as the Hugging Face Trainer reads them."""

import shutil

import pytest
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments, set_seed

from tests.tiny_tokenizers import write_tokenizer
from tests.tokenize.helpers import TEXTS, expected_ids, run
from tokext import TokenDataset, TokextError


@pytest.mark.parametrize("length", [1, 37, 1200])
def test_the_sequences_are_the_documents_end_to_end(base, tokenizer, corpus, out, tmp_path, length):
    stream = [id_ for ids in expected_ids(tokenizer, TEXTS) for id_ in ids]
    expected = [stream[start : start + length] for start in range(0, len(stream) - length + 1, length)]
    run(base, corpus, out)
    bucket = run(base, corpus, f"memory://{tmp_path.name}").path
    for path in (shutil.move(out, tmp_path / "moved"), bucket):
        dataset = TokenDataset(path, tokenizer, length)
        assert [item["input_ids"].tolist() for item in dataset] == expected
        assert dataset[-1]["labels"].tolist() == expected[-1]


def test_the_trainer_learns_from_the_files(base, tokenizer, corpus, out, tmp_path):
    run(base, corpus, out)
    set_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **sizes))
    steps = {"max_steps": 20, "learning_rate": 0.02, "logging_steps": 1, "dataloader_num_workers": 1}
    arguments = TrainingArguments(tmp_path / "job", use_cpu=True, save_strategy="no", report_to="none", **steps)
    trainer = Trainer(model, arguments, train_dataset=TokenDataset(out, tokenizer, 32))
    trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    assert losses[-1] < losses[0] / 2


def test_files_of_another_tokenizer_are_refused(base, corpus, out, tmp_path):
    run(base, corpus, out)
    other = AutoTokenizer.from_pretrained(write_tokenizer(tmp_path / "other", "specials_first"))
    with pytest.raises(TokextError, match="token_files_mismatch"):
        TokenDataset(out, other, 8)


def test_files_made_before_tokens_were_added_are_read_with_a_warning(base, corpus, out, caplog):
    size = run(base, corpus, out).vocab_size
    extended = AutoTokenizer.from_pretrained(base)
    extended.add_tokens(["नदियाँ"])
    assert len(TokenDataset(out, extended, 8)) > 0
    assert f"no id from {size} up" in caplog.text


def test_incomplete_files_and_impossible_lengths_are_refused(base, tokenizer, corpus, out):
    with pytest.raises(TokextError, match="missing_token_files"):
        TokenDataset(out, tokenizer, 8)
    files = run(base, corpus, out)
    for length in (0, files.tokens + 1):
        with pytest.raises(TokextError, match="invalid_value"):
            TokenDataset(out, tokenizer, length)
    (out / f"{files.shards[2].name}.bin").write_bytes(b"\0\0")
    with pytest.raises(TokextError, match=r"missing_token_files.*shard-00002"):
        TokenDataset(out, tokenizer, 8)
