"""The web port: each request passes the limits and the guards, then goes to its route."""

from collections import Counter
from collections.abc import Awaitable, Callable

import structlog
from aiohttp.web import BaseRequest, Response

from nccl_exporter.config.units import Address
from nccl_exporter.errors import UsageError, UserError
from nccl_exporter.model.token_bucket import TokenBucket
from nccl_exporter.outputs.web.config import LiveWebConfig, WebConfig
from nccl_exporter.outputs.web.guard import check_caller
from nccl_exporter.outputs.web.listener import Listener
from nccl_exporter.outputs.web.passwords import Passwords
from nccl_exporter.outputs.web.refusal import Refusal, spend
from nccl_exporter.outputs.web.routes import OPERATOR, Exporter, Route, Routes, json_response
from nccl_exporter.system.listening import bind

MAX_BODY_BYTES = 64 << 10
CALLS_PER_SECOND = 20
CALLS_AT_ONCE = 200
MAX_WAITING_CALLS = 64

log = structlog.get_logger()

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    ),
    "Server": "nccl-exporter",
    "X-Content-Type-Options": "nosniff",
}


async def start_server(
    exporter: Exporter,
    listen: Address,
    telemetry_path: str,
    web_config: str | None,
    prepare: Callable[[], Awaitable[None]] | None = None,
) -> Listener:
    """Raises UsageError for a bad path or web config, and UserError if it cannot listen.

    `prepare` runs once the port is bound, and before the first answer.
    """
    config = LiveWebConfig(web_config)
    handler = _Handler(exporter, Routes(exporter, telemetry_path).table, config)
    sockets = bind(listen, "--web.listen-address")
    if prepare:
        await prepare()
    return Listener(sockets, handler.answer, lambda: config.current().context)


class _Handler:
    def __init__(self, exporter: Exporter, routes: dict[str, Route], config: LiveWebConfig) -> None:
        self._exporter = exporter
        self._routes = routes
        self._config = config
        self._passwords = Passwords()
        # One for each route, so that a flood of probe calls cannot hold up a pause.
        self._buckets = {path: TokenBucket(CALLS_PER_SECOND, CALLS_AT_ONCE) for path in routes}
        self._waiting: Counter[str] = Counter()

    async def answer(self, request: BaseRequest) -> Response:
        config = self._config.current()
        try:
            await self._admit(request, config)
            response = await self._route(request)
        except Refusal as refusal:
            log.debug("request refused", caller=request.remote, reason=str(refusal))
            response = json_response({"error": str(refusal)}, refusal.status)
            response.headers.update(refusal.headers)
        except UserError as error:
            status = 400 if isinstance(error, UsageError) else 500
            response = json_response({"error": str(error)}, status)
        response.headers.update(_HEADERS)
        for name, value in config.settings.http_server_config.headers.items():
            if value:
                response.headers[name] = value
        return response

    async def _admit(self, request: BaseRequest, config: WebConfig) -> None:
        if not config.settings.tls_server_config.allows(request.get_extra_info("peercert")):
            raise Refusal(403, "the client certificate has no name from client_allowed_sans")
        if config.bucket:
            spend(config.bucket, "requests")
        if users := config.settings.basic_auth_users:
            await self._passwords.require(users, request.headers.get("Authorization", ""))
        # No route reads a body, so none is parsed and nothing can nest.
        if (request.content_length or 0) > MAX_BODY_BYTES:
            raise Refusal(413, f"the body is larger than the limit of {MAX_BODY_BYTES} bytes")
        if "Transfer-Encoding" in request.headers:
            raise Refusal(411, f"a body needs a Content-Length, of at most {MAX_BODY_BYTES} bytes")

    async def _route(self, request: BaseRequest) -> Response:
        path = request.path
        route = self._routes.get(path)
        if route is None:
            known = ", ".join(sorted(p for p in self._routes if not p.startswith("/page/")))
            raise Refusal(404, f"no such path; there are {known}")
        if request.method not in route.methods:
            allowed = ", ".join(route.methods)
            raise Refusal(405, f"{path} takes {allowed}", {"Allow": allowed})
        if "POST" in route.methods:
            request[OPERATOR] = check_caller(request, self._exporter.tokens())
        if route.limited:
            spend(self._buckets[path], f"calls to {path}")
        if self._waiting[path] >= MAX_WAITING_CALLS:
            message = f"too many calls wait for {path}; the limit is {MAX_WAITING_CALLS}"
            raise Refusal(429, message, {"Retry-After": "1"})
        self._waiting[path] += 1
        try:
            return await route.answer(request)
        finally:
            self._waiting[path] -= 1
