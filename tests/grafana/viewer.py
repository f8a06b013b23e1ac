"""Opens the dashboards in Chromium, drawn by Grafana's libraries. See panels/main.jsx."""

import contextlib
import json
import re
import subprocess
import time
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from playwright.sync_api import sync_playwright

from tests.support.tools import ROOT, missing, need

GENERATED = ROOT / "grafana/generated"
PANELS = Path(__file__).with_name("panels")
PAGE = """<!doctype html><meta charset="utf-8"><link rel="stylesheet" href="main.css">
<div id="root"></div><div id="grafana-portal-container"></div><script src="main.js"></script>"""
READ_ROWS = """panel => [...panel.querySelectorAll('[role=row]')].map(row =>
  [...row.children].map(cell => ({
    text: cell.textContent.replace('\\u200b', ''),
    color: getComputedStyle(cell).backgroundColor,
    link: cell.querySelector('a[href]')?.getAttribute('href') ?? '',
    visible: cell.getBoundingClientRect().right <= panel.getBoundingClientRect().right
      && cell.getBoundingClientRect().bottom <= panel.getBoundingClientRect().bottom,
  })))"""


class Cell(NamedTuple):
    text: str
    #: Red, green and blue, or None where the panel's own background shows.
    color: tuple[int, ...] | None
    link: str
    visible: bool


def dashboard(name):
    return json.loads((GENERATED / f"dashboards/{name}.json").read_text())


def _color(css):
    red, green, blue, *alpha = map(float, re.findall(r"[\d.]+", css))
    return None if alpha == [0] else (int(red), int(green), int(blue))


class Board:
    """A drawn dashboard. `empty` lists the queries that returned nothing."""

    def __init__(self, page, empty, choices):
        self.page = page
        self.empty = empty
        self.choices = choices

    def panel(self, title):
        return self.page.locator(f"[data-panel={json.dumps(title)}]")

    def text(self, title):
        return self.panel(title).inner_text().removeprefix(title).strip()

    def rows(self, title):
        """A table's rows, each as {heading: Cell}."""
        self.panel(title).locator("[role=gridcell]").first.wait_for()
        headings, *rows = self.panel(title).evaluate(READ_ROWS)
        return [
            {
                heading["text"]: Cell(**{**cell, "color": _color(cell["color"])})
                for heading, cell in zip(headings, row, strict=True)
            }
            for row in rows
        ]

    def matrix(self, title):
        """{row: {column: Cell}}, in the order in which they are drawn."""
        return {row.pop("from \\ to").text: row for row in self.rows(title)}


class Viewer:
    def __init__(self, browser, directory):
        self.browser = browser
        self._directory = directory

    def open(self, name, prometheus, *, end=None, seconds=300, mode="dark", width=1440, **chosen):
        board = dashboard(name)
        # A table that is off the screen is not drawn.
        rows = max(panel["gridPos"]["y"] + panel["gridPos"]["h"] for panel in board["panels"])
        page = self.browser.new_page(viewport={"width": width, "height": 48 + 38 * rows})
        page.set_default_timeout(120_000)
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.goto((self._directory / "index.html").as_uri())
        assert not errors
        drawn = page.evaluate(
            "options => draw(options)",
            {
                "dashboard": board,
                "prometheus": prometheus.url,
                "chosen": chosen,
                "end": end or time.time(),
                "seconds": seconds,
                "mode": mode,
            },
        )
        assert not errors
        return Board(page, **drawn)

    def follow(self, cell, prometheus, **options):
        """Opens the dashboard that a cell links to."""
        url = urlsplit(cell.link)
        chosen = {key[4:]: value for key, value in parse_qsl(url.query) if key.startswith("var-")}
        return self.open(url.path.removeprefix("/d/nccl-"), prometheus, **options, **chosen)


@contextlib.contextmanager
def viewer(directory):
    esbuild = PANELS / "node_modules/.bin/esbuild"
    if not esbuild.exists():
        missing("Grafana's libraries are not installed; run npm ci --prefix tests/grafana/panels")
    flags = [
        "--bundle",
        "--minify",
        "--jsx=automatic",
        "--log-level=error",
        "--loader:.ttf=empty",
        "--external:monaco-editor",
        "--define:global=window",
        '--define:process.env.NODE_ENV="production"',
    ]
    subprocess.run([esbuild, "main.jsx", f"--outdir={directory}", *flags], cwd=PANELS, check=True)
    (directory / "index.html").write_text(PAGE)
    with sync_playwright() as playwright:
        # Only loopback and the lab resolve, so neither the browser nor a library can call home.
        hosts = "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE 198.18.*, EXCLUDE 198.19.*"
        offline = ["--no-proxy-server", f"--host-resolver-rules={hosts}"]
        browser = playwright.chromium.launch(executable_path=need("chromium"), args=offline)
        with contextlib.closing(browser):
            yield Viewer(browser, directory)
