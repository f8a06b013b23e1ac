"""`check` and `doctor` print an exporter's own problems."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.doctor.test_doctor import GLOO, alone, problems
from tests.support.tools import free_port
from tests.support.web import busy_daemon, command


def test_a_daemons_problems_are_printed(tmp_path):
    with busy_daemon(tmp_path) as daemon:
        status, config = daemon.post("/api/v1/probe"), daemon.get("/config")
    status["problems"] = {"shared_memory": "/dev/shm is full"}

    class Replay(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            body = config if self.path == "/config" else json.dumps(status)
            self.wfile.write(body.encode())

        def do_POST(self):
            self.do_GET()

    with ThreadingHTTPServer(("127.0.0.1", 0), Replay) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"--url=127.0.0.1:{server.server_port}"
        check, doctor = command("check", url), command("doctor", url)
        server.shutdown()
    assert check.returncode == 3, check.stderr
    for text in (check.stdout, problems(doctor)):
        assert "problem shared_memory: /dev/shm is full" in text


def test_without_a_daemon_a_torch_that_cannot_load_is_named(tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('libcudart is gone')")
    (tmp_path / "config").write_text(json.dumps({**GLOO, "state_dir": str(tmp_path / "state")}))
    words = ("doctor", f"--config.file={tmp_path}/config", f"--url=127.0.0.1:{free_port()}")
    assert "libcudart is gone" in problems(alone(*words, env={"PYTHONPATH": str(tmp_path)}))
