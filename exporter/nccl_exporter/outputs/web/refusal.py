"""A request that is answered with an error."""

import math
import time

from nccl_exporter.model.token_bucket import TokenBucket


class Refusal(Exception):
    """Is answered with `status` and the body `{"error": message}`."""

    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers or {}


def spend(bucket: TokenBucket, what: str) -> None:
    """Takes one call from the bucket, or refuses and states the limit."""
    if not bucket.take(time.monotonic()):
        limit = f"{bucket.capacity} at once, then {bucket.rate:g} a second"
        message = f"too many {what}; the limit is {limit}"
        raise Refusal(429, message, {"Retry-After": str(math.ceil(1 / bucket.rate))})
