"""Basic auth against bcrypt hashes."""

import asyncio
import base64
import hmac
import secrets
from collections.abc import Mapping

from nccl_exporter.model.token_bucket import TokenBucket
from nccl_exporter.outputs.web.refusal import Refusal, spend

CHECKS_PER_SECOND = 2
CHECKS_AT_ONCE = 50
REMEMBERED = 256
BCRYPT_READS_BYTES = 72


class Passwords:
    """Checks passwords in a thread, one at a time, and remembers right ones: bcrypt is slow."""

    def __init__(self) -> None:
        self._key = secrets.token_bytes(32)
        self._accepted: set[bytes] = set()
        self._lock = asyncio.Lock()
        self._checks = TokenBucket(CHECKS_PER_SECOND, CHECKS_AT_ONCE)

    async def require(self, users: Mapping[str, str], authorization: str) -> None:
        credentials = _credentials(authorization)
        if not (credentials and await self._accepts(users, *credentials)):
            challenge = {"WWW-Authenticate": 'Basic realm="nccl-exporter", charset="UTF-8"'}
            raise Refusal(401, "a user name and its password are required", challenge)

    async def _accepts(self, users: Mapping[str, str], user: str, password: bytes) -> bool:
        import bcrypt

        # An unknown user costs a check too, so that the delay does not tell who exists.
        hashed = (users.get(user) or next(iter(users.values()))).encode()
        password = password[:BCRYPT_READS_BYTES]
        mark = hmac.digest(self._key, hashed + password, "sha256")
        if user in users and mark in self._accepted:
            return True
        spend(self._checks, "password checks")
        async with self._lock:
            if mark not in self._accepted:
                if not await asyncio.to_thread(bcrypt.checkpw, password, hashed):
                    return False
                if len(self._accepted) >= REMEMBERED:
                    self._accepted.clear()
                self._accepted.add(mark)
        return user in users


def _credentials(authorization: str) -> tuple[str, bytes] | None:
    scheme, _, encoded = authorization.partition(" ")
    try:
        user, colon, password = base64.b64decode(encoded.strip(), validate=True).partition(b":")
        return (user.decode(), password) if colon and scheme.lower() == "basic" else None
    except ValueError:
        return None
