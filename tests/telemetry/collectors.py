"""What receives the worker's telemetry in tests, on loopback: an OTLP receiver and a real Prometheus."""

import json
import subprocess
import threading
import urllib.error
import urllib.parse
import urllib.request
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import yaml
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from lab.binaries import conda_tool
from lab.control_plane import free_ports

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_address() -> str:
    return f"127.0.0.1:{free_ports().etcd}"


def fetch(address: str, path: str) -> tuple[int, str]:
    """The status is 0 if nothing listens."""
    try:
        with _DIRECT.open(f"http://{address}{path}", timeout=60) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError:
        return 0, ""


class Receiver(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Export)
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.bodies: list[bytes] = []

    def batches(self) -> list:
        return [
            each for body in self.bodies for each in ExportTraceServiceRequest.FromString(body).resource_spans
        ]

    def spans(self) -> list:
        return [span for batch in self.batches() for scope in batch.scope_spans for span in scope.spans]


class _Export(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if understood := (self.path, self.headers["Content-Type"]) == (
            "/v1/traces",
            "application/x-protobuf",
        ):
            self.server.bodies.append(body)
        self.send_response(200 if understood else 404)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_) -> None:
        """Keeps a failing test's output short."""


def attributes(holder) -> dict:
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in holder.attributes}


@contextmanager
def otlp_receiver():
    with Receiver() as receiver:
        threading.Thread(target=receiver.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield receiver
        finally:
            receiver.shutdown()


class Prometheus:
    def __init__(self) -> None:
        self.address = free_address()

    def query(self, expression: str) -> list[dict]:
        status, body = fetch(self.address, "/api/v1/query?" + urllib.parse.urlencode({"query": expression}))
        if status in (0, 503):
            return []
        assert status == 200, f"{expression}: {body}"
        return json.loads(body)["data"]["result"]

    def labels(self, expression: str, label: str) -> set[str]:
        return {series["metric"][label] for series in self.query(expression)}


@contextmanager
def prometheus_scraping(target: str, rules: dict, folder):
    (folder / "rules.yaml").write_text(yaml.safe_dump(rules))
    settings = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": ["rules.yaml"],
        "scrape_configs": [{"job_name": "gpurefit", "static_configs": [{"targets": [target]}]}],
    }
    (folder / "prometheus.yml").write_text(yaml.safe_dump(settings))
    prometheus = Prometheus()
    program = conda_tool("prometheus=2.34.0", "prometheus")
    command = [program, f"--web.listen-address={prometheus.address}", "--log.level=warn"]
    with subprocess.Popen(command, cwd=folder) as process:
        try:
            yield prometheus
        finally:
            process.kill()
