"""Real Prometheus and Alertmanager servers on loopback."""

import json
import subprocess
import tempfile
import threading
import urllib.error
import urllib.parse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import yaml

from tests.support.processes import Process, answers, http
from tests.support.tools import free_port, need


class _Server:
    def __init__(self, tmp_path, name, port=None):
        self.directory = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=tmp_path))
        self.address = f"127.0.0.1:{port or free_port()}"
        self.url = f"http://{self.address}"
        self.process = None

    def __exit__(self, *error):
        self.process.kill()

    def _start(self, program, config, *flags):
        config_file = self.directory / "config.yaml"
        config_file.write_text(yaml.safe_dump(config))
        argv = [program, f"--config.file={config_file}", f"--web.listen-address={self.address}"]
        self.process = Process([*argv, *flags], self.directory / "log")
        try:
            self.process.wait_until(lambda: answers(f"{self.url}/-/ready"), f"{program} was ready")
        except BaseException:
            self.process.kill()
            raise
        return self


class Prometheus(_Server):
    """Scrapes every second, as job `nccl-exporter`, the way that the chart's monitors do.

    `targets` is a list of host:port or URLs, or {node: one of those} to give each a `node` label.
    `rules` is the path of a rule file.
    """

    def __init__(self, tmp_path, targets, rules=None, alertmanager=None, port=None):
        super().__init__(tmp_path, "prometheus", port)
        self._rules = rules
        self._alertmanager = alertmanager
        #: Further sections of its config.
        self.config = {}
        self.set_targets(targets)

    def __enter__(self):
        job = {
            "job_name": "nccl-exporter",
            "honor_labels": True,
            "file_sd_configs": [{"files": [str(self.directory / "targets.json")]}],
        }
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "scrape_configs": [job],
            "rule_files": [str(self._rules)] if self._rules else [],
            **self.config,
        }
        if self._alertmanager:
            receiver = {"static_configs": [{"targets": [self._alertmanager.address]}]}
            config["alerting"] = {"alertmanagers": [receiver]}
        return self._start(
            need("prometheus"),
            config,
            f"--storage.tsdb.path={self.directory / 'data'}",
            "--rules.alert.resend-delay=2s",
        )

    def holding(self, lines):
        """Loads samples in OpenMetrics's form into its storage, before it starts."""
        (dump := self.directory / "samples.txt").write_text("\n".join([*lines, "# EOF\n"]))
        backfill = [need("promtool"), "tsdb", "create-blocks-from", "openmetrics", "--quiet"]
        subprocess.run([*backfill, dump, self.directory / "data"], check=True)
        return self

    def set_targets(self, targets):
        named = targets.items() if isinstance(targets, dict) else [("", t) for t in targets]
        groups = [
            {"targets": [target.removeprefix("http://")], "labels": {"node": node} if node else {}}
            for node, target in named
        ]
        draft = self.directory / "targets.new"
        draft.write_text(json.dumps(groups))
        draft.replace(self.directory / "targets.json")

    def api(self, path, **parameters):
        """The `data` of a reply from /api/v1/PATH."""
        url = f"{self.url}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        try:
            with http.open(url, timeout=120) as response:
                return json.load(response)["data"]
        except urllib.error.HTTPError as error:
            raise AssertionError(f"{parameters}: {error.read().decode()}") from None

    def query(self, expr):
        """An instant query's result: [{"metric": labels, "value": [time, text]}]."""
        return self.api("query", query=expr)["result"]


class Alertmanager(_Server):
    """Sends each alert by itself to a webhook, whose requests gather in `notifications`."""

    def __init__(self, tmp_path):
        super().__init__(tmp_path, "alertmanager")
        self.notifications = []

    def __enter__(self):
        program = need("prometheus-alertmanager")
        notifications = self.notifications

        class Webhook(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                notifications.append(json.loads(body))
                self.send_response(200)
                self.end_headers()

            def log_message(self, *args):
                pass

        self._webhook = ThreadingHTTPServer(("127.0.0.1", 0), Webhook)
        threading.Thread(target=self._webhook.serve_forever, daemon=True).start()
        hook = {"url": f"http://127.0.0.1:{self._webhook.server_port}/", "send_resolved": True}
        config = {
            "route": {
                "receiver": "webhook",
                "group_by": ["..."],
                "group_wait": "0s",
                "group_interval": "1s",
            },
            "receivers": [{"name": "webhook", "webhook_configs": [hook]}],
        }
        return self._start(
            program, config, f"--storage.path={self.directory}", "--cluster.listen-address="
        )

    def __exit__(self, *error):
        super().__exit__(*error)
        self._webhook.shutdown()
        self._webhook.server_close()
