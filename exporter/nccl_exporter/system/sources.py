"""Reads from a server that is either an exporter or Prometheus."""

import json
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar
from urllib.parse import urlencode

from nccl_exporter.errors import UserError
from nccl_exporter.system.client import Client, Refused
from nccl_exporter.system.printable import printable

ANSWER_SECONDS = 120.0
#: The scrape job that the alerts, the dashboards and the chart assume.
JOB = "nccl-exporter"

T = TypeVar("T")
#: A series' labels, and its value.
Sample = tuple[dict[str, str], float]


def parse_label(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError(f"{text!r} is not of the form NAME=VALUE")
    return name, value


class Prometheus:
    """`labels` picks one cluster from a server that holds several."""

    def __init__(self, client: Client, labels: Mapping[str, str]) -> None:
        self._client, self._labels = client, labels
        #: What the answers so far have said of data that is missing from them, each once.
        self.warnings: dict[str, None] = {}

    def selector(self, metric: str, *more: str, **fixed: str) -> str:
        """`more` are matchers in PromQL, and `fixed` are labels with their values."""
        # PromQL reads the escapes of a JSON string.
        labels = {**fixed, **self._labels}.items()
        matchers = [f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in labels]
        return f"{metric}{{{','.join([*matchers, *more])}}}"

    def query(self, expression: str) -> list[Sample]:
        path = "/api/v1/query?" + urlencode({"query": expression})
        answer = self._client.request("GET", path, ANSWER_SECONDS)
        # VictoriaMetrics says with a flag what Prometheus and Thanos say in words.
        flagged = ["the answer is partial"] * bool(answer.get("isPartial"))
        warnings = (str(each)[:300] for each in answer.get("warnings") or flagged)
        self.warnings |= dict.fromkeys(warnings)
        return [(row["metric"], float(row["value"][1])) for row in answer["data"]["result"]]

    def series(self, metric: str, **fixed: str) -> list[Sample]:
        return self.query(self.selector(metric, **fixed))


def read_either(
    client: Client,
    labels: Mapping[str, str],
    from_exporter: Callable[[Client], T],
    from_prometheus: Callable[[Prometheus], T],
    what: str,
) -> T:
    """Asks the server as an exporter, and failing that as Prometheus, which alone has `labels`.

    `what` names the result, for the message about an answer of another shape.
    """
    asks = [] if labels else [partial(from_exporter, client)]
    for ask in [*asks, partial(from_prometheus, Prometheus(client, labels))]:
        try:
            return ask()
        except Refused as refusal:
            if refusal.status not in (200, 404):
                raise
            cause = str(refusal)
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            cause = printable(f"{type(error).__name__}: {error}")[:200]
            raise UserError(f"the server's answer is not {what} ({cause})") from None
    if labels:
        raise UserError(f"this is not the Prometheus that --label needs: {cause}")
    raise UserError(f"this is neither an exporter nor Prometheus: {cause}")
