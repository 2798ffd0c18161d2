"""What a larger vocabulary costs.

Decoding one token reads each active weight once, so its time is taken as proportional to the body plus the head.
The input table is only looked up. Attention's cost, which also falls with shorter text, is left out.
"""

from tokext.artifacts import ModelSize, Price
from tokext.checkpoint.dtypes import BYTES_PER_VALUE
from tokext.checkpoint.row_plan import padded
from tokext.config.init_embeddings import InitOptions


def estimate_price(
    size: ModelSize | None, vocab_size: int, token_reduction: float, options: InitOptions
) -> Price | None:
    """The added parameters, bytes and estimated decoding speed of a vocabulary. None if the size is unknown."""
    if size is None:
        return None
    rows = padded(vocab_size, options.pad_to_multiple_of)
    added = (rows - size.rows) * size.row_parameters + (rows * size.width if size.tied and options.untie else 0)
    step_speed = (size.body_parameters + size.rows * size.width) / (size.body_parameters + rows * size.width)
    return Price(
        added_parameters=added,
        parameter_growth=added / size.parameters,
        added_bytes=added * BYTES_PER_VALUE.get(options.dtype, size.bytes_per_parameter),
        estimated_speedup=step_speed / (1 - token_reduction),
        estimated_other_speedup=step_speed,
    )
