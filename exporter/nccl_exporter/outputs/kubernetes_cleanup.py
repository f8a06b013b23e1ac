"""Removes the condition or the label from the Nodes. The chart runs this as a hook.

A pod cannot do it as it ends: it cannot tell an uninstall from a rollout, and by then its account
is gone.
"""

import argparse
import asyncio
import sys
from collections.abc import AsyncIterator, Collection
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from nccl_exporter.hardware.kubernetes_api import SERVICE_ACCOUNT, ApiError, call
from nccl_exporter.outputs.kubernetes import CONDITION, LABEL

#: Objects in one reply, and so the most patches that are sent at once.
PAGE = 25
REMOVALS: dict[str, dict[str, object]] = {
    "condition": {"status": {"conditions": [{"type": CONDITION, "$patch": "delete"}]}},
    "label": {"metadata": {"labels": {LABEL: None}}},
}


async def clean_nodes(
    namespace: str, release: str, parts: Collection[str], account: Path = SERVICE_ACCOUNT
) -> int:
    """Returns how many Nodes it changed. It leaves those that another release's pod runs on."""
    of_others = {
        pod["spec"].get("nodeName")
        async for pods in _pages(account, "pods", labelSelector="job=nccl-exporter")
        for pod in pods
        if _release_of(pod) != (namespace, release) and "deletionTimestamp" not in pod["metadata"]
    }
    patch = {key: value for part in parts for key, value in REMOVALS[part].items()}
    count = 0
    async for nodes in _pages(account, "nodes"):
        names = {node["metadata"]["name"] for node in nodes if _parts_on(node) & set(parts)}
        count += sum(await asyncio.gather(*(_patch(account, n, patch) for n in names - of_others)))
    return count


def _release_of(pod: dict[str, Any]) -> tuple[str, str | None]:
    return pod["metadata"]["namespace"], pod["metadata"]["labels"].get("app.kubernetes.io/instance")


def _parts_on(node: dict[str, Any]) -> set[str]:
    present = {
        "condition": any(c["type"] == CONDITION for c in node["status"].get("conditions", ())),
        "label": LABEL in node["metadata"].get("labels", ()),
    }
    return {part for part, is_there in present.items() if is_there}


async def _pages(account: Path, kind: str, **query: str) -> AsyncIterator[list[dict[str, Any]]]:
    while True:
        page = await call(account, "GET", f"/api/v1/{kind}?limit={PAGE}&{urlencode(query)}")
        yield page["items"]
        if not (rest := page["metadata"].get("continue")):
            return
        query["continue"] = rest


async def _patch(account: Path, node: str, patch: object) -> bool:
    """Returns False for a Node that has been deleted since it was listed."""
    try:
        await call(account, "PATCH", f"/api/v1/nodes/{node}/status", patch)
    except ApiError as error:
        if error.status != 404:
            raise
        return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("namespace")
    parser.add_argument("release")
    parser.add_argument("parts", nargs="+", choices=REMOVALS)
    args = parser.parse_args()
    try:
        count = asyncio.run(clean_nodes(args.namespace, args.release, args.parts))
    except ApiError as error:
        sys.exit(str(error))
    print(f"Removed the {' and '.join(args.parts)} from {count} nodes.")


if __name__ == "__main__":
    main()
