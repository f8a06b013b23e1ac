"""Keeps a node in one session at a time."""


class SessionLock:
    """A caller takes its own lock only once it is accepted, so a slow call blocks nobody.

    The called node reserves its lock when it accepts, and holds it for good at the caller's Start.
    A claim is any object, and only the holder's own release counts, so a late one does no harm.
    """

    def __init__(self, node: str) -> None:
        self._node = node
        self._claim: object = None
        self._reserved_for: str | None = None

    @property
    def free(self) -> bool:
        return self._claim is None

    def reserve(self, claim: object, caller: str) -> None:
        assert self.free
        self._claim, self._reserved_for = claim, caller

    def take(self, claim: object, partner: str | None = None) -> bool:
        """When two offers cross and both are accepted, that of the first name goes ahead."""
        crossed = partner is not None and self._reserved_for == partner and self._node < partner
        if not (self.free or crossed or self._claim is claim):
            return False
        self._claim, self._reserved_for = claim, None
        return True

    def release(self, claim: object) -> None:
        if self._claim is claim:
            self._claim = self._reserved_for = None
