from tokext.artifacts import Token
from tokext.report.markup import reads_right_to_left, spelling
from tokext.tokenizer.usage import sample_sentences


def tokens(*parts):
    return [Token(hex=(part if isinstance(part, bytes) else part.encode()).hex(), new=False) for part in parts]


def test_a_token_on_its_own_shows_what_has_no_shape():
    mark, partial, override = tokens("िक", b" \xe0\xa4\x95\xe0\xa4", "a\u202eb\n")
    assert spelling(mark) == [("◌िक", False)]
    assert spelling(partial) == [("␣", True), ("क", False), ("E0", True), ("A4", True)]
    assert spelling(override) == [("a", False), ("U+202E", True), ("b", False), ("↵", True)]


def test_a_latin_name_doesnt_turn_a_sentence_around():
    assert reads_right_to_left("BBC نے آج یہ خبر دی")
    assert not reads_right_to_left("آج means today")


def test_sentences_are_short_whatever_the_documents():
    long_enough = "Short. " + "word " * 10 + "ends here. Next."
    assert sample_sentences([" a ", long_enough, "ก" * 999]) == ["a", "word " * 10 + "ends here.", "ก" * 160]
