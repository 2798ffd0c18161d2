"""The step that gathers what a run's report shows of the tokens."""

from typing import Annotated

from tokext.artifacts import Documents, ExtendedTokenizer, Fingerprint, TokenStudy
from tokext.steps.definition import cached_step
from tokext.tokenizer.as_written import load_as_written
from tokext.tokenizer.load import load_tokenizer
from tokext.tokenizer.usage import ChunkedDocuments, describe_use


@cached_step
def study_tokens(base: Fingerprint, tokenizer: ExtendedTokenizer, text: Documents) -> Annotated[TokenStudy, "study"]:
    """Collect the report's examples: sentences cut by both tokenizers, new tokens by use, and the base's size."""
    from tokext.checkpoint.size import model_size

    extended = load_tokenizer(base.model.at(tokenizer.path)).bpe
    by_id = ChunkedDocuments(text.texts).count(extended).by_id
    return TokenStudy(
        before=describe_use(load_as_written(base.model).bpe, text.texts),
        after=describe_use(extended, text.texts, by_id, tokenizer.summary["tokens_spliced"]),
        model_size=model_size(base.model),
    )
