import json
import subprocess
import sys

import pytest

TEXT = 'a "b" \\ c=d\nlevel=error\r\x1b[2J\x9b\u2028\udcff'
PROGRAM = f"""
import logging, sys, structlog
from nccl_exporter.system.logs import configure_logging
configure_logging(*sys.argv[1:])
log = structlog.get_logger()
log.debug("hidden")
log.info("session", node={TEXT!r}, zone="rack ü", busy=False, peer=None, seconds=0.5)
logging.getLogger("apscheduler").info("hidden")
try:
    1 / 0
except ZeroDivisionError:
    logging.getLogger("asyncio").exception("in a %s", "library")
"""


def logged(level, format):
    argv = [sys.executable, "-c", PROGRAM, level, format]
    return subprocess.run(argv, capture_output=True, text=True, check=True).stderr.splitlines()


def test_logfmt_keeps_any_text_within_its_value():
    session, library = logged("info", "logfmt")
    assert session.partition(" ")[2] == (
        f"level=info event=session node={json.dumps(TEXT)} "
        'zone="rack ü" busy=false peer= seconds=0.5'
    )
    assert 'level=error event="in a library" logger=asyncio exception="Traceback' in library


def test_json_is_one_object_a_line():
    session, library = map(json.loads, logged("info", "json"))
    assert (session["event"], session["node"], session["seconds"]) == ("session", TEXT, 0.5)
    assert "ZeroDivisionError" in library["exception"]


@pytest.mark.parametrize(("level", "count"), [("debug", 3), ("warn", 1)])
def test_the_level_filters(level, count):
    assert len(logged(level, "json")) == count
