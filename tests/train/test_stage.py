"""What `train` writes, judged by transformers, and what it refuses."""

import json
import re
import shutil
import subprocess
import sys

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tokext
from tests.eval_init.oracles import edit_weights, loop_bpb
from tests.tiny_models import write_vision_language_model
from tests.tiny_tokenizers import write_tokenizer
from tests.train.helpers import HINDI, QUICK, changed, largest_difference, train, weights, write_extended
from tokext import TokextError
from tokext.artifacts import Checkpoint
from tokext.config.train import TrainOptions
from tokext.corpus.reader import Corpus
from tokext.stages.train import run
from tokext.training.memory import TrainingPlan, first_that_fits, training_plans
from tokext.training.recipe import choose_recipe

UNSEEN = list(Corpus(tokext.CorpusConfig(path="sample:hindi")))[-4:]


def assert_only_new_rows_moved(before, after):
    summary, old, new = Checkpoint(before).summary, weights(before), weights(after)
    tables = [name for name in changed(before, after) if name in summary["vocabulary_tensors"]]
    assert len(tables) == (1 if summary["tied"] else 2)
    for name in tables:
        moved = (old[name] != new[name]).any(1).nonzero().flatten().tolist()
        assert moved and set(moved) <= set(range(*summary["new_rows"]))


def test_outer_trains_two_layers_at_each_end_and_the_new_rows(checkpoint, trained):
    names = changed(checkpoint, trained.path)
    assert {int(found[1]) for name in names if (found := re.search(r"layers\.(\d)", name))} == {0, 1, 3, 4}
    assert_only_new_rows_moved(checkpoint, trained.path)
    assert loop_bpb(trained.path, 64, 64, UNSEEN) < 0.95 * loop_bpb(checkpoint, 64, 64, UNSEEN)
    for name in ("tokenizer.json", "tokenizer_config.json", "config.json", "init_summary.json"):
        assert (trained.path / name).read_bytes() == (checkpoint / name).read_bytes()
    assert "It has been trained since then." in (trained.path / "README.md").read_text()
    assert [path.name for path in trained.path.parent.iterdir()] == ["model"]


def test_the_summary_counts_what_was_trained_on(trained):
    summary = json.loads((trained.path / "train_summary.json").read_text())
    assert (summary["tokens"], summary["steps"], len(summary["curve"])) == (512, 8, 9)
    assert 200 < summary["replay_tokens"] <= 256
    assert summary["recipe"].items() >= {"layers": "outer", "learning_rate": 1e-2, "sequence_length": 32}.items()
    assert summary["tokens_per_second"] > 0


def test_the_last_point_of_a_curve_is_the_score_of_the_written_model(checkpoint, tmp_path):
    lines = [text[:40].strip() for text in UNSEEN]
    (tmp_path / "held.txt").write_text("\n".join(lines))
    result = train(checkpoint, tmp_path / "out", eval_corpus={"path": tmp_path / "held.txt"})
    first, last = (result.training.curve[at].bpb["target"] for at in (0, -1))
    assert [first, last] == pytest.approx(
        [loop_bpb(each, 256, 256, lines) for each in (checkpoint, result.path)], rel=1e-4
    )


@pytest.mark.parametrize(
    ("architecture", "tied", "method", "style", "settings"),
    [
        ("llama", True, "replace", "metaspace", {"dtype": torch.bfloat16, "max_shard_size": "20kB"}),
        ("gpt2", True, "expand", "gpt2", {}),
        ("gpt_neox", False, "add", "specials_first", {}),
        ("gemma4_text", True, "add", "specials_last", {}),
        ("deepseek_v3", False, "add", "specials_last", {}),
        ("nemotron_h", False, "replace", "specials_first", {}),
        ("remote_code", False, "add", "specials_last", {}),
    ],
)
def test_other_architectures_learn_and_keep_their_old_rows(architecture, tied, method, style, settings, tmp_path):
    model = write_extended(tmp_path, architecture, tied, method, style, **settings)
    keys = {"layers": "all", "trainer": {"weight_decay": "0.1"}, "trust_remote_code": architecture == "remote_code"}
    result = train(model, tmp_path / "out", **keys)
    assert_only_new_rows_moved(model, result.path)
    assert len(changed(model, result.path)) > 0.6 * len(weights(model))
    assert loop_bpb(result.path, 64, 64, UNSEEN) < 0.97 * loop_bpb(model, 64, 64, UNSEEN)


def test_a_vision_tower_is_left_alone(tmp_path):
    base = write_vision_language_model(tmp_path / "base", write_tokenizer(tmp_path / "t", "specials_last"), "llava")
    keys = {"model_id": base, "language": "hindi", "corpus": HINDI, "output_dir": tmp_path, "extension_size": 60}
    keys = {"base_model": base, "extended_tokenizer": tokext.extend(tokext.ExtendConfig.parse(keys)).path}
    model = tokext.init_embeddings(tokext.InitEmbeddingsConfig.parse(keys | {"output_dir": tmp_path / "model"})).path
    names = changed(model, train(model, tmp_path / "out", layers="all").path)
    assert any("layers.0" in name for name in names)
    assert [name for name in names if "vision" in name or "projector" in name] == []


def test_with_no_layers_only_the_new_rows_move(checkpoint, tmp_path):
    result = train(checkpoint, tmp_path / "out", layers="none", replay={"share": 0})
    assert changed(checkpoint, result.path) == {"model.embed_tokens.weight", "lm_head.weight"}
    assert result.training.replay_tokens == 0


def test_replay_holds_the_model_to_what_the_base_predicts(checkpoint, tmp_path):
    tokenizer, base = AutoTokenizer.from_pretrained(checkpoint), AutoModelForCausalLM.from_pretrained(checkpoint)
    ids = tokenizer("The people there still call it the new one.", return_tensors="pt").input_ids

    def drift(name, **keys):
        model = AutoModelForCausalLM.from_pretrained(train(checkpoint, tmp_path / name, tokens=2048, **keys).path)
        ours, theirs = (each(ids).logits.log_softmax(-1) for each in (model, base))
        return (theirs.exp() * (theirs - ours)).sum(-1).mean().item()

    assert drift("with", batch_size=4, replay={"share": 0.5}) < 0.6 * drift(
        "without", batch_size=2, replay={"share": 0}
    )


def test_passes_of_any_size_and_recomputing_give_the_same_weights(checkpoint, trained, tmp_path, monkeypatch):
    monkeypatch.setattr(run, "first_that_fits", lambda *_: TrainingPlan(2, recompute=True, shard=False, need=0))
    assert largest_difference(trained.path, train(checkpoint, tmp_path / "out").path) < 1e-3
    assert largest_difference(trained.path, train(checkpoint, tmp_path / "seed", seed=1).path) > 1e-2


def test_mixed_precision_learns_as_much(checkpoint, trained, tmp_path):
    result = train(checkpoint, tmp_path / "out", trainer={"bf16": "true"})
    assert_only_new_rows_moved(checkpoint, result.path)
    assert 0 < abs(result.training.curve[-1].loss / trained.training.curve[-1].loss - 1) < 0.02


def test_an_extension_of_a_trained_model_is_not_taken_for_trained(trained, tmp_path):
    keys = {"model_id": trained.path, "language": "hindi", "corpus": HINDI, "output_dir": tmp_path, "extension_size": 9}
    keys = {"base_model": trained.path, "extended_tokenizer": tokext.extend(tokext.ExtendConfig.parse(keys)).path}
    assert not tokext.init_embeddings(tokext.InitEmbeddingsConfig.parse(keys | {"output_dir": tmp_path / "m"})).training


def test_the_command_loads_neither_zenml_nor_mlflow(checkpoint, trained, tmp_path):
    keys = {"model": checkpoint, "output_dir": tmp_path / "out", "corpus.path": "sample:hindi", "corpus.samples": 60}
    code = "import sys; from tokext.cli.main import main; main(sys.argv[1:]); "
    code += "assert not {'zenml', 'mlflow'} & set(sys.modules)"
    arguments = [f"{key}={value}" for key, value in (keys | QUICK).items()]
    done = subprocess.run([sys.executable, "-c", code, "train", "--json", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["steps"] == 8
    assert changed(trained.path, tmp_path / "out") == set()


@pytest.mark.parametrize(
    ("message", "keys"),
    [
        ("corpus_source_unset", {"corpus": None}),
        ("corpus_source_conflict", {"corpus": HINDI, "token_files": "tokens"}),
        ("unknown_key.*weight_decay", {"trainer": {"weight_decai": 1}}),
        ("invalid_value.*`tokens`", {"trainer": {"max_steps": 3}}),
        ("invalid_value.*trainer.bf16", {"trainer": {"bf16": "maybe"}}),
        ("invalid_value.*at most 256", {"sequence_length": 300}),
        ("invalid_value.*no room for replay", {"batch_size": 1}),
        ("invalid_value.*credentials", {"work_dir": "s3://key:secret@bucket/work"}),
        ("only_scored_text", {"eval_corpus": HINDI}),
        ("non_finite_loss.*step", {"learning_rate": 1e30}),
    ],
)
def test_bad_keys_are_named_and_write_nothing(checkpoint, tmp_path, message, keys):
    with pytest.raises(TokextError, match=f"^{message}"):
        train(checkpoint, tmp_path / "out", **keys)
    assert not (tmp_path / "out").exists()


@pytest.mark.skipif(torch.cuda.device_count() > 1, reason="this machine has the GPUs")
def test_gpus_that_are_not_there_are_refused(checkpoint, tmp_path):
    with pytest.raises(TokextError, match=r"^device_unavailable"):
        train(checkpoint, tmp_path / "out", gpus=2)


def test_weights_that_are_not_finite_stop_the_run(checkpoint, tmp_path):
    broken = edit_weights(
        shutil.copytree(checkpoint, tmp_path / "m"), lambda w: w["model.norm.weight"].fill_(torch.nan)
    )
    with pytest.raises(TokextError, match=r"^non_finite_loss"):
        train(broken, tmp_path / "out")


def test_models_and_token_files_that_would_train_nothing_new_are_refused(checkpoint, tmp_path):
    base = checkpoint.with_name("base")
    with pytest.raises(TokextError, match=r"^not_extended"):
        train(base, tmp_path / "out")
    files = tokext.tokenize(
        tokext.TokenizeConfig.parse({"tokenizer": base, "corpus": HINDI, "output_dir": tmp_path / "t"})
    )
    with pytest.raises(TokextError, match=r"^token_files_mismatch.*lacks new tokens"):
        train(checkpoint, tmp_path / "out", token_files=[files.path])


def test_no_earlier_files_are_lost(checkpoint, trained, tmp_path):
    with pytest.raises(TokextError, match=r"^output_dir_not_empty.*a trained checkpoint already"):
        train(checkpoint, trained.path)
    keys = {"base_model": checkpoint.with_name("base"), "extended_tokenizer": checkpoint.with_name("add")}
    with pytest.raises(TokextError, match=r"^output_dir_not_empty"):
        tokext.init_embeddings(tokext.InitEmbeddingsConfig.parse(keys | {"output_dir": trained.path}))
    (tmp_path / "out.work").mkdir()
    (tmp_path / "out.work/notes.txt").write_text("mine")
    with pytest.raises(TokextError, match=r"^output_dir_not_empty.*notes.txt"):
        train(checkpoint, tmp_path / "out")


def test_a_job_that_cannot_fit_is_refused_with_what_would_help(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr(run, "available_bytes", lambda: 2**20)
    with pytest.raises(TokextError, match=r"^training_too_large: .* needs 0.5 GiB.*`layers=none`"):
        train(checkpoint, tmp_path / "out")


def test_an_8b_model_is_sharded_only_where_it_must_be(tmp_path):
    shape = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "num_key_value_heads": 8}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama", "vocab_size": 144_384, **shape}))

    def plan(**keys):
        options = TrainOptions(**keys)
        plans = training_plans(tokext.artifacts.ModelRef(str(tmp_path)), options, 16_000, 2048, 64, "cuda")
        return first_that_fits(plans, 78 * 2**30, options, "cuda")

    assert not plan(gpus=8).shard
    assert plan(gpus=8, layers="all").shard
    with pytest.raises(TokextError, match=r"needs 1\d\d\.\d GiB.*over about 4 GPUs.*`layers=outer`"):
        plan(layers="all")


def test_the_rates_fall_to_the_guidebooks_for_a_large_model_and_budget():
    recipe = choose_recipe(TrainOptions(layers="all"), torch.full((8, 2688), 0.02), 30 * 10**9, 8192)
    assert 0.5e-5 <= recipe.learning_rate <= 2e-5 and 0.5e-4 <= recipe.new_rows_learning_rate <= 2e-4
    assert recipe.sequence_length == 2048 and recipe.sequences == 30 * 10**9 // 2048
