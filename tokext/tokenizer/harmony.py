"""What tokext knows of openai-harmony, the library through which gpt-oss is usually served."""

from tokext.tokenizer.load import LoadedTokenizer

_CONTROL_TOKENS = ("<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|return|>", "<|call|>")


def harmony_warning(tokenizer: LoadedTokenizer) -> str | None:
    """The warning for a base that has harmony's control tokens, or None for any other."""
    if not all(token in tokenizer.bpe.ids for token in _CONTROL_TOKENS):
        return None
    return (
        "This base has the chat format of gpt-oss, which is usually served through openai-harmony. That library has "
        "the o200k vocabulary built in and never reads the model's tokenizer, so it will misread or reject the new "
        "ids, and tokext can't mend that. Serve the result only through its own tokenizer and chat template."
    )
