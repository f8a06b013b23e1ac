"""Who may call the routes that cause work or change state."""

import hmac
import ipaddress
import os
import socket
from collections.abc import Sequence

from aiohttp.web import BaseRequest

from nccl_exporter.config.token import TOKEN_HEADER
from nccl_exporter.outputs.web.caller import UnknownUserError, uid_of_peer
from nccl_exporter.outputs.web.refusal import Refusal

# A browser sends Origin with every POST and PUT, and a page cannot suppress it.
_FROM_A_BROWSER = ("Origin", "Referer", "Sec-Fetch-Site")
_FROM_A_PROXY = ("Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Proto", "X-Real-IP")
#: A round changes no setting. For a user who is no operator, it is only a routine one.
_FOR_ANY_LOCAL_USER = ("/api/v1/probe",)


def check_caller(request: BaseRequest, tokens: Sequence[bytes]) -> bool:
    """Returns whether the caller is an operator: root, the daemon's user, or one with the token.

    Raises Refusal unless it is that, or a local user who may call this route.
    """
    headers = request.headers
    scheme, _, bearer = headers.get("Authorization", "").partition(" ")
    offered = headers.get(TOKEN_HEADER) or (bearer.strip() if scheme.lower() == "bearer" else "")
    if any(hmac.compare_digest(offered.encode(errors="surrogateescape"), each) for each in tokens):
        return True
    if not (objection := _objection(request)):
        objection = _objection_to_user(request)
        if not objection or request.path in _FOR_ANY_LOCAL_USER:
            return not objection
    if not tokens:
        remedy = "that needs the token, and no peers.token_file is configured"
    elif offered:
        remedy = "the token is wrong"
    else:
        remedy = "send the token, with --token-file or as `Authorization: Bearer TOKEN`"
    raise Refusal(403, f"{objection}; {remedy}")


def _objection(request: BaseRequest) -> str:
    headers, own = request.headers, request.get_extra_info("sockname", ("",))[0]
    # Not all of 127/8: a service mesh's sidecar relays remote calls from 127.0.0.6.
    if not request.remote or request.remote not in ("127.0.0.1", "::1", own):
        return "the caller is on another machine"
    if any(name in headers for name in _FROM_A_BROWSER):
        return "the caller is a web page"
    if any(name in headers for name in _FROM_A_PROXY):
        return "the call came through a proxy"
    # A page can point its own name at this machine, though not past a certificate check.
    if not request.secure and not _names_this_machine(headers.get("Host", "localhost")):
        return "the Host header is neither an IP address, localhost nor this machine's name"
    return ""


def _objection_to_user(request: BaseRequest) -> str:
    if not (connection := request.get_extra_info("socket")):
        return "the caller has hung up"
    try:
        uid = uid_of_peer(connection)
    except UnknownUserError as error:
        return f"the caller's user is not known, as {error}"
    if uid in (0, os.geteuid()):
        return ""
    return f"the caller is UID {uid}, and neither root nor the daemon's user"


def _names_this_machine(host: str) -> bool:
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    own = socket.gethostname().lower()
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return name.lower().rstrip(".") in ("localhost", own, own.partition(".")[0])
    return True
