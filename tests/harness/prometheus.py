"""A real Prometheus behind TLS and a password, and the exporter that it scrapes. Both are on loopback."""

import shutil
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import bcrypt
import pytest
import yaml

from lab import credentials
from tests.harness.outside import free_port

needs_prometheus = pytest.mark.skipif(not shutil.which("prometheus"), reason="prometheus is not on PATH")


@contextmanager
def serving(answer: Callable[[BaseHTTPRequestHandler], tuple[int, str]]) -> Iterator[str]:
    """Yields its address. `answer` gets each GET request, and returns the status and the body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            status, body = answer(self)
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        # A client that has given up is no error.
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Monitoring:
    def __init__(self, folder: Path, password: str) -> None:
        self._folder, self._address = folder, f"127.0.0.1:{free_port()}"
        self.url = f"https://{self._address}"
        self.clocks: dict[str, list[float | str]] = {}
        """By host name, what the exporter says of each GPU."""
        credentials.write_loopback_certificate(folder / "ca.crt", credentials.write_key(folder / "key"))
        self.secret = {"username": "sre", "password": password, "ca.crt": (folder / "ca.crt").read_text()}
        web = {
            "tls_server_config": {"cert_file": "ca.crt", "key_file": "key"},
            "basic_auth_users": {"sre": bcrypt.hashpw(password.encode(), bcrypt.gensalt(4)).decode()},
        }
        (folder / "web.yml").write_text(yaml.safe_dump(web))

    def _export(self, _: BaseHTTPRequestHandler) -> tuple[int, str]:
        return 200, "".join(
            f'DCGM_FI_DEV_SM_CLOCK{{Hostname="{host}",gpu="{gpu}"}} {clock}\n'
            for host, clocks in self.clocks.copy().items()
            for gpu, clock in enumerate(clocks)
        )

    @contextmanager
    def running(self) -> Iterator[None]:
        with serving(self._export) as exporter:
            job = {"job_name": "dcgm", "static_configs": [{"targets": [exporter]}]}
            settings = {"global": {"scrape_interval": "500ms"}, "scrape_configs": [job]}
            (self._folder / "prometheus.yml").write_text(yaml.safe_dump(settings))
            # Debian's build has other defaults for its files.
            command = [
                "prometheus",
                f"--web.listen-address={self._address}",
                "--web.config.file=web.yml",
                "--config.file=prometheus.yml",
                "--storage.tsdb.path=data",
                "--log.level=error",
            ]
            with subprocess.Popen(command, cwd=self._folder) as self.process:
                try:
                    yield
                finally:
                    self.process.kill()
