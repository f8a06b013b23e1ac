"""What needs no API server; tests/deploy/test_node_reports.py has the rest."""

import ssl
import subprocess
from itertools import pairwise
from types import SimpleNamespace

from structlog.testing import capture_logs

from nccl_exporter.config.schema import Kubernetes
from nccl_exporter.hardware import kubernetes_api
from nccl_exporter.outputs import kubernetes
from nccl_exporter.outputs.kubernetes import NodeReporter
from tests.support.tools import need
from tests.support.watching import in_loop


@in_loop
async def test_a_lasting_failure_is_tried_ever_more_seldom_but_for_ever(tmp_path, monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    now, tries = 0, []
    reporter = NodeReporter("gpu-a", Kubernetes(node_condition=True), tmp_path, lambda: now)
    while (now := now + 2) < 3600:
        with capture_logs() as logs:
            await reporter.publish(SimpleNamespace(status="healthy", findings=()))
        tries += [now] * len(logs)
    gaps = [b - a for a, b in pairwise(tries)]
    assert gaps[0] <= kubernetes.RETRY
    assert max(gaps) <= kubernetes.HEARTBEAT
    assert 12 <= len(tries) <= 20


def test_the_ca_is_checked_but_not_as_strictly_as_python_3_13_would(tmp_path, monkeypatch):
    def as_in_3_13(lenient=ssl.create_default_context, **options):
        context = lenient(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_in_3_13)
    (tmp_path / "token").write_text("token")
    words = "req -x509 -newkey ed25519 -nodes -keyout key -out ca.crt -subj /CN=kubernetes"
    subprocess.run([need("openssl"), *words.split()], cwd=tmp_path, check=True)
    _, context = kubernetes_api._credentials(tmp_path)
    assert not context.verify_flags & ssl.VERIFY_X509_STRICT
    assert (context.verify_mode, context.check_hostname) == (ssl.CERT_REQUIRED, True)
