"""The `export` stage: convert, quantize and prove, and only then give the file its name."""

import logging
from pathlib import Path

from tokext.artifacts import TARGET, ExportReport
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
from tokext.storage.weight_files import weight_files
from tokext.tokenizer.as_written import load_as_written
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.families import Metaspace
from tokext.tokenizer.llama_cpp import SCORES_FILE, adds_space, built_in_pattern, sentencepiece_model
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
    loaded = load_as_written(source.at(folder))
    bpe = loaded.bpe
    if TARGET not in texts:
        logger.warning("With no `corpus`, the file is proved on words from the vocabulary. Real text is a better test.")
        texts = {TARGET: vocabulary_text(bpe, earlier_ids(source.at(folder), len(bpe))), **texts}
    proof = Proof(bpe, texts, stated_terms(loaded), config.max_mismatch)
    pattern = built_in_pattern(bpe)
    if pattern and not pattern.splits_code_alike:
        logger.warning("llama.cpp's pattern `%s` splits source code otherwise than this model's.", pattern.name)
    pattern_name = pattern.name if pattern else None

    size = sum((folder / file).stat().st_size for file in weight_files(folder))
    require_space([(output.parent, size * (2 if config.quantize else 1), "the GGUF file")])
    with staging_beside(output) as staging:
        model = _staged_model(folder, bpe, staging / "in" / _model_name(name), config.trust_remote_code)
        gguf = staging / "model.gguf"
        # The vocabulary alone takes seconds, so that a refusal needn't wait for the weights.
        llama_cpp.convert(model, gguf, pattern_name, "--vocab-only")
        proof.check(llama_cpp, gguf)
        logger.info("The ids agree. Converting the weights.")
        llama_cpp.convert(model, gguf, pattern_name)
        if config.quantize:
            logger.info("Quantizing to %s.", config.quantize)
            llama_cpp.quantize(gguf, staging / "quantized.gguf", config.quantize)
            gguf = staging / "quantized.gguf"
        proved = proof.check(llama_cpp, gguf)
        _check_output(output)
        gguf.replace(output)
    return ExportReport(
        model=redact(name),
        output=str(output),
        size_bytes=output.stat().st_size,
        quantize=config.quantize,
        pattern=pattern_name,
        texts=proved,
    )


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
        settings["add_prefix_space"] = adds_space(bpe)
        (staged / SCORES_FILE).write_bytes(sentencepiece_model(bpe))
    write_json(staged / TOKENIZER_CONFIG, settings)
    return staged
