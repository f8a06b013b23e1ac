"""Channels between simulated nodes, which may lose, delay and repeat messages."""

from collections import deque
from dataclasses import dataclass

from nccl_exporter.peers.channel import ChannelError
from tests.simulation.loop import Signal

_HANG_UP = object()


@dataclass
class Weather:
    """The chance of each mishap for each message."""

    loss: float = 0.0
    lateness: float = 0.0
    repeats: float = 0.0


class SimulatedChannel:
    def __init__(self, cluster, remote_host, payer):
        """Every message on the channel counts against `payer`, the node that called."""
        self.remote_host = remote_host
        self.other = None
        self.session = None
        self._cluster, self._payer = cluster, payer
        self._inbox = deque()
        self._signal = Signal()

    def send(self, message):
        cluster, weather = self._cluster, self._cluster.weather
        self._payer.messages += message is not _HANG_UP
        if weather is None:
            cluster.loop.later(0.001, self.other.deliver, message)
            return
        rng = cluster.rng
        copies = 0 if rng.random() < weather.loss else 1 + (rng.random() < weather.repeats)
        for _ in range(copies):
            delay = rng.uniform(0, 30) if rng.random() < weather.lateness else 0.001
            cluster.loop.later(delay, self.other.deliver, message)

    def deliver(self, message):
        self._inbox.append(message)
        self._cluster.loop.fire(self._signal)

    async def receive(self, timeout):
        if not self._inbox:
            self._signal = Signal()
            self._cluster.loop.later(timeout, self._cluster.loop.fire, self._signal)
            await self._signal
        if not self._inbox or self._inbox[0] is _HANG_UP:
            raise ChannelError("unreachable")
        return self._inbox.popleft()

    def close(self):
        self.send(_HANG_UP)
