"""How often, and after what waits, a request that may pass later is tried again."""

import logging
from collections.abc import Callable

from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

logger = logging.getLogger(__name__)

ATTEMPTS = 4
TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)


def retrying(name: str, is_transient: Callable[[BaseException], bool]) -> Retrying:
    """A caller that tries a function again after 1, 2 and 4 seconds, and then raises its last error."""
    return Retrying(
        retry=retry_if_exception(is_transient),
        stop=stop_after_attempt(ATTEMPTS),
        wait=wait_exponential(),
        before_sleep=lambda _: logger.warning("A request for %s failed; trying again.", name),
        reraise=True,
    )
