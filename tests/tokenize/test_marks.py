"""The special tokens in token files: those around a document, and none inside it."""

import json
import shutil

import pytest
from tokenizers import AddedToken, Tokenizer, processors
from transformers import AutoTokenizer

from tests.extend.helpers import run_extend
from tests.tiny_tokenizers import STYLES, write_tokenizer
from tests.tokenize.helpers import TEXTS, read_documents, run, write_corpus, write_instruct
from tokext import TokextError

PAGE = "Was <s>ten</s> now <unk> nine, see<|endoftext|> [INST] <|begin_of_text|><|im_end|> or <|eot_id|>"


def assert_page_stays_text(folder, tmp_path, page=PAGE):
    """Returns the ids that were put before the page."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    run(folder, write_corpus(tmp_path / "page", [[page]]), tmp_path / "out")
    (ids,) = read_documents(tmp_path / "out")
    specials = {id_ for id_, token in tokenizer.added_tokens_decoder.items() if token.special}
    before = [id_ for id_ in ids[:1] if id_ in specials]
    text = ids[len(before) : -1]
    assert not specials & set(text)
    assert tokenizer.decode(text) == page
    assert before == tokenizer("")["input_ids"]
    assert ids[-1] == tokenizer.eos_token_id
    return tokenizer.convert_ids_to_tokens(before)


@pytest.mark.parametrize("style", STYLES)
def test_bos_follows_the_tokenizer_and_text_stays_text(tmp_path, style):
    before = assert_page_stays_text(write_tokenizer(tmp_path / "base", style), tmp_path)
    assert before == (["<s>"] if style in ("specials_last", "metaspace") else [])


@pytest.mark.parametrize(("name", "before"), [("llama3", ["<|begin_of_text|>"]), ("mistral7b", ["<s>"]), ("qwen2", [])])
def test_real_bases_get_their_bos_and_text_stays_text(real_base, tmp_path, name, before):
    assert assert_page_stays_text(real_base(name), tmp_path) == before


def test_a_special_token_that_is_a_whole_word_stays_text(base, tmp_path):
    """Under `ignore_merges`, the BPE itself looks up a whole word among all its tokens."""
    extended = run_extend(base, tmp_path, special_tokens=["NOTE", "<|>"]).path
    assert_page_stays_text(extended, tmp_path, "NOTE\n<|>")


def test_added_tokens_that_are_not_special_are_still_used(base, tmp_path):
    extended = run_extend(base, tmp_path, method="expand").path
    tokenizer = AutoTokenizer.from_pretrained(extended)
    word = tokenizer.added_tokens_decoder[len(tokenizer) - 1].content
    run(extended, write_corpus(tmp_path / "page", [[word]]), tmp_path / "out")
    assert read_documents(tmp_path / "out") == [[tokenizer.bos_token_id, len(tokenizer) - 1, tokenizer.eos_token_id]]


def test_special_tokens_are_parsed_on_request(base, tokenizer, tmp_path, out):
    run(base, write_corpus(tmp_path / "page", [[PAGE]]), out, parse_special_tokens=True, add_eos=False)
    assert read_documents(out) == [tokenizer(PAGE)["input_ids"]]
    assert tokenizer.eos_token_id in read_documents(out)[0]


@pytest.mark.parametrize(("style", "add_bos"), [("specials_last", False), ("gpt2", True)])
def test_the_keys_overrule_the_tokenizer(corpus, out, tmp_path, style, add_bos):
    tokenizer = AutoTokenizer.from_pretrained(write_tokenizer(tmp_path / "base", style))
    files = run(tmp_path / "base", corpus, out, add_bos=add_bos, add_eos=False)
    before = [tokenizer.bos_token_id] if add_bos else []
    assert read_documents(out) == [before + ids for ids in tokenizer(TEXTS, add_special_tokens=False)["input_ids"]]
    assert (files.bos_id, files.eos_id) == (tokenizer.bos_token_id if add_bos else None, None)


def test_a_tokenizer_that_starts_with_two_tokens_is_refused(base, corpus, out, tmp_path):
    folder = shutil.copytree(base, tmp_path / "two")
    backend = Tokenizer.from_file(str(folder / "tokenizer.json"))
    marks = [(token, backend.token_to_id(token)) for token in ("<unk>", "<s>")]
    backend.post_processor = processors.TemplateProcessing(single="<unk> <s> $A", special_tokens=marks)
    backend.save(str(folder / "tokenizer.json"))
    with pytest.raises(TokextError, match=r"ambiguous_special_token.*add_bos"):
        run(folder, corpus, out)


@pytest.mark.parametrize(
    ("eos", "others", "end"),
    [
        pytest.param("<|im_end|>", ["<|endoftext|>", AddedToken("</s>", special=False)], "<|endoftext|>", id="qwen"),
        pytest.param("<|eot_id|>", ["<|end_of_text|>", "<|eom_id|>"], "<|end_of_text|>", id="llama3"),
        pytest.param("<end_of_turn>", ["<eos>", AddedToken("</s>", special=False)], "<eos>", id="gemma"),
        pytest.param("<|return|>", ["<|end|>", "<|endoftext|>"], "<|endoftext|>", id="gpt-oss"),
        pytest.param("<|end|>", ["<|endoftext|>"], "<|endoftext|>", id="phi"),
        pytest.param("<SPECIAL_12>", ["</s>"], "</s>", id="nemotron"),
        pytest.param("</s>", ["<|endoftext|>"], "</s>", id="mistral"),
    ],
)
def test_documents_end_with_the_end_of_text_token_and_not_a_chats(corpus, out, tmp_path, eos, others, end):
    tokenizer = write_instruct(tmp_path / "instruct", eos, others)
    run(tmp_path / "instruct", corpus, out)
    assert {ids[-1] for ids in read_documents(out)} == {tokenizer.convert_tokens_to_ids(end)}


@pytest.mark.parametrize(("eos", "end"), [("<|im_end|>", "<|endoftext|>"), ("[STOP]", "[STOP]")])
def test_with_no_chat_template_only_a_known_end_of_turn_gives_way(corpus, out, tmp_path, eos, end):
    tokenizer = write_instruct(tmp_path / "instruct", eos, ["<|endoftext|>"], template=None)
    assert run(tmp_path / "instruct", corpus, out).eos_id == tokenizer.convert_tokens_to_ids(end)


@pytest.mark.parametrize("others", [["[DOC]"], ["[DOC]", "</s>", "<|endoftext|>"]])
def test_an_end_of_text_that_cannot_be_told_must_be_chosen(corpus, out, tmp_path, others):
    tokenizer = write_instruct(tmp_path / "instruct", "<|im_end|>", others)
    with pytest.raises(TokextError, match=r"ambiguous_special_token.*`eos_token`"):
        run(tmp_path / "instruct", corpus, out)
    with pytest.raises(TokextError, match=r"missing_special_token.*\[DOK\]"):
        run(tmp_path / "instruct", corpus, out, eos_token="[DOK]")
    with pytest.raises(TokextError, match="invalid_value"):
        run(tmp_path / "instruct", corpus, out, eos_token="[DOC]", add_eos=False)
    assert not out.exists()
    run(tmp_path / "instruct", corpus, out, eos_token="[DOC]")
    assert {ids[-1] for ids in read_documents(out)} == {tokenizer.convert_tokens_to_ids("[DOC]")}
    assert json.loads((out / "tokens.json").read_text())["other_eos_token"] == "[DOC]"
