"""The check of the tokens that were asked for by name."""

from tokext.stages.verify.findings import Finding, judged, quoted, skipped
from tokext.stages.verify.tokenizer_pair import TokenizerPair
from tokext.tokenizer.comparison import encode
from tokext.tokenizer.terms import split_terms, stated_terms


def required_tokens(pair: TokenizerPair) -> Finding:
    """Fails unless each term that either config lists, and each new special token, is one token."""
    bpe = pair.extended
    terms = sorted({*stated_terms(pair.loaded_base), *stated_terms(pair.loaded)})
    specials = [id_ for id_ in pair.new_ids if bpe.is_special(id_)]
    if not terms and not specials:
        return skipped("there are no terms and no new special tokens")
    encodings = encode(bpe.backend, [f"a {bpe.tokens[id_]} b" for id_ in specials])
    faults = [f"the term {quoted(term)} is not one token" for term in split_terms(bpe, terms)]
    faults += [
        f"the special token {pair.describe(id_)} is not found in its own text"
        for id_, ids in zip(specials, encodings, strict=True)
        if id_ not in ids
    ]
    return judged(faults, f"{len(terms):,} terms and {len(specials):,} new special tokens are one token each")
