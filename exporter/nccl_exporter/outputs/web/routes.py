"""The routes of the web port."""

import asyncio
import gzip
import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from importlib import resources
from typing import Any, NamedTuple, Protocol

from aiohttp.web import BaseRequest, Response

from nccl_exporter.config.hostlist import expand
from nccl_exporter.config.units import parse_duration
from nccl_exporter.errors import UsageError
from nccl_exporter.model.jobs import parse_job_name
from nccl_exporter.outputs.findings import one_line
from nccl_exporter.outputs.web.refusal import Refusal

METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
LINKS_PER_CHUNK = 500
#: The key under which a request says whether an operator made it.
OPERATOR = "operator"

_ASSET_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}


class Exporter(Protocol):
    """What the web server needs of the daemon."""

    def metrics(self) -> bytes:
        """Prometheus text; the same object until it changes."""

    def ready(self) -> bool: ...
    def tokens(self) -> Sequence[bytes]: ...
    def config_text(self) -> str: ...
    def status(self) -> dict[str, Any]: ...
    def sessions(self) -> list[dict[str, Any]]: ...
    async def history(self, node: str) -> dict[str, Any]: ...
    async def matrix(self, cluster: bool) -> dict[str, Any]: ...
    async def fleet(self, nodes: Sequence[str]) -> dict[str, Any]: ...
    async def job(self, name: str) -> dict[str, Any]: ...
    async def probe(self, verbose: bool, operator: bool, repaired: bool) -> dict[str, Any]: ...
    async def reload(self) -> None: ...
    async def pause(self, reason: str, seconds: float | None) -> str: ...
    async def resume(self) -> str: ...
    async def reset(self) -> tuple[int, str]: ...
    async def accept(self, node: str, device: str, peer: str, reason: str, undo: bool) -> str: ...


class Route(NamedTuple):
    answer: Callable[[BaseRequest], Awaitable[Response]]
    methods: tuple[str, ...] = ("GET", "HEAD")
    #: Whether it has a rate limit. The routes that Prometheus and the kubelet call have none.
    limited: bool = True


def json_response(data: object, status: int = 200) -> Response:
    return Response(text=json.dumps(data) + "\n", status=status, content_type="application/json")


def accepts_gzip(request: BaseRequest) -> bool:
    offers = request.headers.get("Accept-Encoding", "").lower().replace(" ", "").split(",")
    return any(re.fullmatch(r"gzip(;q=(1|0\.0*[1-9])[\d.]*)?", offer) for offer in offers)


class Routes:
    def __init__(self, exporter: Exporter, telemetry_path: str) -> None:
        self._exporter = exporter
        self._compressed = (b"", gzip.compress(b""))
        self.table = {
            "/-/healthy": _constant(b"healthy\n", "text/plain"),
            "/-/ready": _reading(lambda: _readiness(exporter.ready()), limited=False),
            "/-/reload": Route(self._reload, ("POST", "PUT")),
            "/config": _reading(lambda: Response(text=exporter.config_text())),
            "/logs": _reading(lambda: json_response(exporter.sessions())),
            "/api/v1/status": Route(self._status, limited=False),
            "/api/v1/history": Route(self._history),
            "/api/v1/matrix": Route(self._matrix),
            "/api/v1/fleet": Route(self._fleet),
            "/api/v1/job": Route(self._job),
            "/api/v1/probe": Route(self._probe, ("POST",)),
            "/api/v1/pause": Route(self._pause, ("POST",)),
            "/api/v1/resume": Route(self._resume, ("POST",)),
            "/api/v1/reset": Route(self._reset, ("POST",)),
            "/api/v1/accept": Route(self._accept, ("POST",)),
        }
        for file in (resources.files(__package__) / "page").iterdir():
            if kind := _ASSET_TYPES.get(file.name.rpartition(".")[2]):
                path = "/" if file.name == "index.html" else f"/page/{file.name}"
                body = file.read_text("utf-8").replace("{{telemetry_path}}", telemetry_path)
                self.table[path] = _constant(body.encode(errors="replace"), kind)
        well_formed = re.fullmatch(r"/|(/[\w.~:@+-]+)+/?", telemetry_path, re.ASCII)
        # As with other exporters, metrics at / take the place of the page.
        if not well_formed or (telemetry_path != "/" and telemetry_path in self.table):
            raise UsageError(
                f"--web.telemetry-path: {telemetry_path!r} is malformed or taken by another route; "
                "use a path such as /metrics"
            )
        self.table[telemetry_path] = Route(self._metrics, limited=False)

    async def _metrics(self, request: BaseRequest) -> Response:
        body = self._exporter.metrics()
        headers = {"Content-Type": METRICS_TYPE, "Vary": "Accept-Encoding"}
        if not accepts_gzip(request):
            return Response(body=body, headers=headers)
        if self._compressed[0] is not body:
            self._compressed = (body, gzip.compress(body, compresslevel=3))
        return Response(body=self._compressed[1], headers={**headers, "Content-Encoding": "gzip"})

    async def _matrix(self, request: BaseRequest) -> Response:
        scope = request.query.get("scope", "node")
        if scope not in ("node", "cluster"):
            raise Refusal(400, "scope must be node or cluster")
        matrix = await self._exporter.matrix(scope == "cluster")
        if len(matrix["links"]) <= LINKS_PER_CHUNK:
            return json_response(matrix)
        return Response(body=_in_chunks(matrix), content_type="application/json")

    async def _fleet(self, request: BaseRequest) -> Response:
        try:
            nodes = expand(",".join(request.query.getall("nodes", [])))
        except ValueError as error:
            raise Refusal(400, f"nodes: {error}") from None
        return json_response(await self._exporter.fleet(nodes))

    async def _job(self, request: BaseRequest) -> Response:
        try:
            name = parse_job_name(request.query.get("id", ""))
        except ValueError as error:
            raise Refusal(400, f"id: {error}") from None
        return json_response(await self._exporter.job(name))

    async def _probe(self, request: BaseRequest) -> Response:
        verbose, repaired = (request.query.get(name) == "1" for name in ("verbose", "repaired"))
        if repaired and not request[OPERATOR]:
            raise Refusal(403, "only an operator may set the evidence against a node aside")
        return json_response(await self._exporter.probe(verbose, request[OPERATOR], repaired))

    async def _accept(self, request: BaseRequest) -> Response:
        query, names = request.query, ("node", "device", "peer", "reason")
        # A misspelt `undo` or `device` would accept something that was not meant.
        if query.keys() - {*names, "undo"} or query.get("undo", "0") not in ("0", "1"):
            raise Refusal(400, f"the parameters are {', '.join(names)}, and undo=1")
        node, device, peer, reason = (query.get(name, "").strip() for name in names)
        done = await self._exporter.accept(node, device, peer, reason, query.get("undo") == "1")
        return json_response({"message": done})

    async def _status(self, request: BaseRequest) -> Response:
        status = self._exporter.status()
        if request.query.get("format") == "text":
            return Response(text=f"{one_line(status)}\n")
        return json_response(status)

    async def _reset(self, _: BaseRequest) -> Response:
        forgotten, warning = await self._exporter.reset()
        return _done({"forgotten": forgotten}, warning)

    async def _pause(self, request: BaseRequest) -> Response:
        query = request.query
        try:
            seconds = parse_duration(query["for"]) if "for" in query else None
        except ValueError as error:
            raise Refusal(400, f"for: {error}") from None
        if seconds == 0:
            raise Refusal(400, "for: it must be above 0; leave it out to pause until a resume")
        warning = await self._exporter.pause(query.get("reason", "").strip(), seconds)
        return _done({"paused": True}, warning)

    async def _resume(self, _: BaseRequest) -> Response:
        return _done({"paused": False}, await self._exporter.resume())

    async def _reload(self, _: BaseRequest) -> Response:
        await self._exporter.reload()
        return json_response({"reloaded": True})

    async def _history(self, request: BaseRequest) -> Response:
        return json_response(await self._exporter.history(request.query.get("node", "").strip()))


def _done(answer: dict[str, object], warning: str) -> Response:
    return json_response(answer | {"warning": warning} if warning else answer)


def _reading(respond: Callable[[], Response], limited: bool = True) -> Route:
    async def answer(_: BaseRequest) -> Response:
        return respond()

    return Route(answer, limited=limited)


def _constant(body: bytes, kind: str) -> Route:
    return _reading(lambda: Response(body=body, content_type=kind, charset="utf-8"), limited=False)


def _readiness(ready: bool) -> Response:
    return Response(text="ready\n") if ready else Response(text="not ready\n", status=503)


async def _in_chunks(matrix: dict[str, Any]) -> AsyncIterator[bytes]:
    """Encodes megabytes of links in pieces, so that the loop can still yield to a tenant."""
    links = matrix["links"]
    rest = {key: value for key, value in matrix.items() if key != "links"}
    yield json.dumps({**rest, "links": []}).removesuffix("]}").encode()
    for start in range(0, len(links), LINKS_PER_CHUNK):
        chunk = json.dumps(links[start : start + LINKS_PER_CHUNK])[1:-1]
        yield (f", {chunk}" if start else chunk).encode()
        await asyncio.sleep(0)
    yield b"]}\n"
