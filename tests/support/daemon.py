"""A real `nccl-exporter` process, and ways to ask it things."""

import json
import os
import signal
import tempfile
import urllib.error
import urllib.request
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.processes import Process, answers, http
from tests.support.tools import EXPORTER, free_port


class Daemon:
    """Started by `with` or `start()`. Its config, state, log and port last across restarts.

    `prefix` goes before the command and must exec it, as `ip netns exec` and `env` do. The daemon
    is asked at `host`, and listens there too unless `listen` says otherwise.
    """

    def __init__(
        self,
        tmp_path,
        config,
        *,
        env=None,
        flags=(),
        prefix=(),
        host="127.0.0.1",
        port=None,
        listen=None,
    ):
        self.directory = Path(tempfile.mkdtemp(prefix="daemon-", dir=tmp_path))
        self.config_file = self.directory / "config.yaml"
        self.log_file = self.directory / "log"
        self.log_file.touch()
        self.env = dict(env or {})
        self.flags = tuple(flags)
        self.prefix = tuple(prefix)
        self.host = host
        self.port = port or free_port()
        self.listen = listen
        self.process = None
        self.write_config(config)

    def __enter__(self):
        return self.start()

    def __exit__(self, kind, error, traceback):
        self.close()
        if isinstance(error, Exception):
            print(f"--- {self.log_file}\n{self.log()[-6000:]}")

    @property
    def address(self):
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def url(self):
        return f"http://{self.address}"

    @property
    def pid(self):
        return self.process.popen.pid

    @property
    def running(self):
        return self.process is not None and self.process.running

    @property
    def state_dir(self):
        return Path(self.config["state_dir"])

    def write_config(self, config):
        """Replaces the config file. A running daemon reads it at its next reload."""
        self.config = {"state_dir": str(self.directory / "state"), **config}
        draft = self.config_file.with_suffix(".new")
        draft.write_text(yaml.safe_dump(self.config, sort_keys=False))
        draft.replace(self.config_file)

    def start(self, wait=True):
        assert not self.running, "the daemon is running already"
        argv = [
            *self.prefix,
            EXPORTER,
            f"--config.file={self.config_file}",
            f"--web.listen-address={self.listen or self.address}",
            *self.flags,
        ]
        self.process = Process(argv, self.log_file, {**os.environ, **self.env})
        if wait:
            self.wait_ready()
        return self

    def wait_ready(self):
        try:
            self.process.wait_until(lambda: answers(f"{self.url}/-/ready"), "the daemon was ready")
        except BaseException:
            self.close()
            raise

    def stop(self, sig=signal.SIGTERM):
        """Signals the daemon but not its children, and returns its exit status."""
        return self.process.stop(sig)

    def close(self):
        if self.process:
            self.process.kill()

    def log(self):
        return self.log_file.read_text(errors="replace")

    def children(self):
        """All descendants, as `psutil.Process`."""
        return self.process.children()

    def get(self, path):
        return self._send(urllib.request.Request(self.url + path), timeout=60)

    def json(self, path):
        return json.loads(self.get(path))

    def post(self, path):
        """Sends the token if there is one. A reply in plain text comes back as {"text": ...}."""
        request = urllib.request.Request(self.url + path, method="POST")
        if token_file := self.config.get("peers", {}).get("token_file"):
            request.add_header("Authorization", f"Bearer {Path(token_file).read_text().strip()}")
        reply = self._send(request, timeout=300)
        return json.loads(reply) if reply.startswith("{") else {"text": reply}

    def samples(self, name, **labels):
        """The samples of one scrape with this name and these labels. A missing label is empty."""
        # Tests poll this, and the parser is slow.
        lines = (line for line in self.get("/metrics").split("\n") if line.startswith(name))
        return [
            sample
            for family in text_string_to_metric_families("\n".join(lines))
            for sample in family.samples
            if sample.name == name
            and all(sample.labels.get(key, "") == str(value) for key, value in labels.items())
        ]

    def total(self, name, **labels):
        return float(sum(sample.value for sample in self.samples(name, **labels)))

    def _send(self, request, timeout):
        try:
            with http.open(request, timeout=timeout) as response:
                return response.read().decode()
        except urllib.error.HTTPError as error:
            error.add_note(error.read().decode(errors="replace"))
            raise
