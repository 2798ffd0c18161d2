"""What a tokenizer's class does in Python, which `tokenizer.json` doesn't hold and the generic class would lose."""

from typing import Any

from tokext.errors import TokextError

SUBCLASS_MAP = {"AutoTokenizer": [None, "tokenization_tokext.TokextTokenizer"]}
"""The `auto_map` entry of tokext's own subclass, which adds nothing to the generic class."""

# These build, save or describe the backend, so their whole effect is in `tokenizer.json`.
_BACKEND_MEMBERS = frozenset(
    (
        *("__init__", "__getstate__", "__setstate__", "convert_from_spm_model", "slow_tokenizer_class", "model"),
        *("save_vocabulary", "can_save_slow_tokenizer", "vocab_size", "default_chat_template"),
        *("update_post_processor", "add_bos_token", "add_eos_token"),
        *("build_inputs_with_special_tokens", "get_special_tokens_mask", "create_token_type_ids_from_sequences"),
    )
)


def own_methods(tokenizer: Any) -> list[str]:
    """The methods and properties that the tokenizer's class adds or overrides, such as Code Llama's infilling."""
    from transformers import TokenizersBackend

    names = set()
    for ancestor in type(tokenizer).__mro__:
        if ancestor not in TokenizersBackend.__mro__:
            names |= {name for name, member in vars(ancestor).items() if hasattr(member, "__get__")}
    return sorted(names - _BACKEND_MEMBERS - {"__dict__", "__weakref__"})


def is_built_in(tokenizer: Any) -> bool:
    """Whether the class is transformers' own, and not code that came with the model."""
    return type(tokenizer).__module__.startswith("transformers.")


def unloaded_class(tokenizer: Any) -> str | None:
    """The class that the tokenizer's config names in code of its own, if transformers silently used another."""
    stated = tokenizer.init_kwargs.get("auto_map") or {}
    if stated == SUBCLASS_MAP or not is_built_in(tokenizer):
        return None
    names = stated.get("AutoTokenizer", ()) if isinstance(stated, dict) else stated
    return next((str(name) for name in reversed(names) if name), None)


def check_class_can_be_kept(tokenizer: Any) -> None:
    """Raise `unsupported_tokenizer` if the model's own code may take part in tokenizing.

    Such code can't be carried: it may hold ids as numbers, and token files are written without it.
    """
    do_without = "take `auto_map` out of tokenizer_config.json in a copy of the base"
    name = unloaded_class(tokenizer)
    if name:
        raise TokextError(
            "unsupported_tokenizer",
            f"the base's tokenizer is {name}, in code of its own that wasn't run",
            f"Set `trust_remote_code=true` if you trust it. If the model doesn't need it, {do_without}.",
        )
    methods = own_methods(tokenizer)
    if methods and not is_built_in(tokenizer):
        raise TokextError(
            "unsupported_tokenizer",
            f"the base's own class {type(tokenizer).__name__} defines {', '.join(methods)}, which a result would lose",
            f"Use another base. If the model doesn't need those, {do_without}.",
        )
