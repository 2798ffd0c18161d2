"""The `export` stage: convert, quantize and prove, and only then give the file its name."""

import logging
from pathlib import Path

from tokext.artifacts import TARGET, ExportReport
from tokext.checkpoint.configs import GENERATION_CONFIG, read_if_config
from tokext.checkpoint.row_plan import earlier_ids
from tokext.config.export import ExportConfig
from tokext.corpus.given_texts import given_texts
from tokext.errors import TokextError
from tokext.formats import read_json, write_json
from tokext.stages.export.programs import LlamaCpp, llama_cpp_folder
from tokext.stages.export.proof import Proof, vocabulary_text
from tokext.storage.disk import require_space
from tokext.storage.hub import fetch_model, pinned_name
from tokext.storage.paths import output_path
from tokext.storage.staging import check_parent, staging_beside
from tokext.storage.urls import is_model_uri, redact
from tokext.storage.weight_files import missing_weights, weight_files
from tokext.tokenizer.as_written import load_as_written
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.families import Metaspace
from tokext.tokenizer.llama_cpp import SCORES_FILE, BuiltIn, built_in_patterns, metaspace_settings, sentencepiece_model
from tokext.tokenizer.load import TOKENIZER_CONFIG
from tokext.tokenizer.terms import stated_terms

logger = logging.getLogger(__name__)

_MAGIC = b"GGUF"


def export(config: ExportConfig) -> ExportReport:
    """Write `model` as the GGUF file `output`, if llama.cpp then gives its ids on the target and retention texts."""
    output, name = output_path(config.output), pinned_name(config.model)
    _check_output(output)
    llama_cpp = LlamaCpp(llama_cpp_folder(config.llama_cpp))
    if config.quantize:
        llama_cpp.check_quantization(config.quantize)
    texts = {key: text.documents for key, text in given_texts(config, name if is_model_uri(name) else None).items()}
    source = config.model_ref(name)
    folder = fetch_model(source)
    if not weight_files(folder):
        raise missing_weights(redact(name))
    loaded = load_as_written(source.at(folder))
    bpe = loaded.bpe
    if TARGET not in texts:
        logger.warning("With no `corpus`, the file is proved on words from the vocabulary. Real text is a better test.")
        texts = {TARGET: vocabulary_text(bpe, earlier_ids(source.at(folder), len(bpe))), **texts}
    proof = Proof(bpe, texts, stated_terms(loaded), config.max_mismatch)

    size = sum((folder / file).stat().st_size for file in weight_files(folder))
    require_space([(output.parent, size * (2 if config.quantize else 1), "the GGUF file")])
    with staging_beside(output) as staging:
        model = _staged_model(folder, bpe, staging / "in" / _model_name(name), config.trust_remote_code)
        gguf = staging / "model.gguf"
        pattern = _proved_pattern(llama_cpp, proof, model, built_in_patterns(bpe), staging)
        pattern_name = pattern.name if pattern else None
        logger.info("The ids agree. Converting the weights.")
        llama_cpp.convert(model, gguf, pattern_name)
        if config.quantize:
            logger.info("Quantizing to %s.", config.quantize)
            llama_cpp.quantize(gguf, staging / "quantized.gguf", config.quantize)
            gguf = staging / "quantized.gguf"
        proved = proof.check(llama_cpp, gguf)
        warnings = _warnings(llama_cpp, proof, gguf, pattern, _stop_tokens(folder, bpe))
        _check_output(output)
        gguf.replace(output)
    for warning in warnings:
        logger.warning("%s", warning)
    return ExportReport(
        model=redact(name),
        output=str(output),
        size_bytes=output.stat().st_size,
        quantize=config.quantize,
        pattern=pattern_name,
        texts=proved,
        warnings=warnings,
    )


def _proved_pattern(
    llama_cpp: LlamaCpp, proof: Proof, model: Path, patterns: list[BuiltIn], scratch: Path
) -> BuiltIn | None:
    """The best of `patterns`, or None for the converter's own choice, if that passes the proof.

    They are tried on the vocabulary alone, which takes seconds, so that a refusal needn't wait for the weights.
    """
    files = {pattern: scratch / f"vocabulary-{index}.gguf" for index, pattern in enumerate([*patterns] or [None])}
    for pattern, file in files.items():
        llama_cpp.convert(model, file, pattern.name if pattern else None, "--vocab-only")
    best = min(files, key=lambda pattern: proof.worst_share(llama_cpp, files[pattern]))
    proof.check(llama_cpp, files[best])
    return best


def _stop_tokens(folder: Path, bpe: Bpe) -> dict[int, str]:
    """The tokens at which transformers ends the model's generation, by id."""
    stated = (read_if_config(folder / GENERATION_CONFIG) or {}).get("eos_token_id")
    ids = stated if isinstance(stated, list) else [stated]
    return {id_: bpe.tokens[id_] for id_ in ids if isinstance(id_, int) and 0 <= id_ < len(bpe)}


def _warnings(
    llama_cpp: LlamaCpp, proof: Proof, gguf: Path, pattern: BuiltIn | None, stop_tokens: dict[int, str]
) -> list[str]:
    """What llama.cpp does otherwise than transformers, beyond the texts of the proof."""
    warnings = []
    if pattern and pattern.differs_on:
        warnings.append(f"Don't use this file for {pattern.differs_on}: llama.cpp's `{pattern.name}` gives other ids.")
    if proof.differs_after_special_tokens(llama_cpp, gguf):
        warnings.append(
            "llama.cpp puts a space after each special token, which this tokenizer doesn't. That affects chats."
        )
    known = llama_cpp.stop_ids(gguf)
    unknown = [repr(token) for id_, token in stop_tokens.items() if id_ not in known]
    if unknown:
        warnings.append(f"llama.cpp doesn't stop at {', '.join(unknown)} unless you give it that as a stop word.")
    return warnings


def _check_output(output: Path) -> None:
    """Refuse a path that holds anything but an empty file or another GGUF file."""
    check_parent(output)
    if output.is_dir():
        raise TokextError("output_not_writable", f"{output} is a folder", "Name a file, such as `model.gguf`.")
    if not output.exists():
        return
    if output.is_file():
        with output.open("rb") as file:
            if file.read(len(_MAGIC)) in (b"", _MAGIC):
                return
    raise TokextError("output_exists", f"{output} exists, and is not a GGUF file", "Choose another name.")


def _model_name(name: str) -> str:
    """What to call the folder, from which the converter names the model."""
    parts = redact(name).rstrip("/").split("/")
    return "-".join(parts[1:]) if is_model_uri(name) else Path(parts[-1]).resolve().name


def _staged_model(folder: Path, bpe: Bpe, staged: Path, trust_remote_code: bool) -> Path:
    """A folder of links to the model's files, in which all that the converter reads of the tokenizer is spelled out."""
    staged.mkdir(parents=True)
    for path in folder.iterdir():
        # The converter runs some models' code unasked.
        if path.name not in (SCORES_FILE, TOKENIZER_CONFIG) and (path.suffix != ".py" or trust_remote_code):
            (staged / path.name).symlink_to(path.absolute())
    settings = read_json(folder / TOKENIZER_CONFIG) if (folder / TOKENIZER_CONFIG).exists() else {}
    # Where these are unsaid, llama.cpp takes the habits of the model that its pattern is named after.
    is_framing = bpe.backend.encode("a").special_tokens_mask
    settings |= {"add_bos_token": bool(is_framing[0]), "add_eos_token": bool(is_framing[-1])}
    if isinstance(bpe.family, Metaspace):
        settings |= {"add_prefix_space": True} | metaspace_settings(bpe)
        (staged / SCORES_FILE).write_bytes(sentencepiece_model(bpe))
    write_json(staged / TOKENIZER_CONFIG, settings)
    return staged
