"""One event a line on stderr, as logfmt or JSON, from this package and from its libraries."""

import json
import logging

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from nccl_exporter.system.log_stream import LogStream

LEVELS = ("debug", "info", "warn", "warning", "error")
FORMATS = ("logfmt", "json")

_STDERR = 2
_FIRST = ("time", "level", "event")


def configure_logging(level: str, format: str) -> None:
    threshold = logging.getLevelNamesMapping()[level.upper()]
    common: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", key="time"),
        structlog.processors.format_exc_info,
    ]
    handler = logging.StreamHandler(LogStream(_STDERR))
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[structlog.stdlib.add_logger_name, *common],
            processors=[
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                _ordered,
                structlog.processors.JSONRenderer(default=str) if format == "json" else _logfmt,
            ],
        )
    )
    # Libraries chat at info: the scheduler alone would add two lines to every round.
    logging.basicConfig(handlers=[handler], level=max(threshold, logging.WARNING), force=True)
    logging.captureWarnings(True)
    own = logging.getLogger("nccl_exporter")
    own.setLevel(threshold)
    structlog.configure(
        processors=[*common, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        wrapper_class=structlog.make_filtering_bound_logger(threshold),
        logger_factory=lambda *_: own,
    )


def _ordered(_logger: WrappedLogger, _method: str, event: EventDict) -> EventDict:
    return {**{key: event[key] for key in _FIRST if key in event}, **event}


def _logfmt(_logger: WrappedLogger, _method: str, event: EventDict) -> str:
    """Renders logfmt. structlog's renderer would let carriage returns and escapes through."""
    return " ".join(f"{key}={_value(value)}" for key, value in event.items())


def _value(value: object) -> str:
    text = "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    if not text.isprintable():
        return json.dumps(text)
    return json.dumps(text, ensure_ascii=False) if set(text) & set(' ="\\') else text
