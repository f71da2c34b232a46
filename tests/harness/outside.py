"""What the engine calls outside the cluster, on loopback: webhooks, and sushy-tools' Redfish emulator."""

import json
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from uuid import uuid4

import bcrypt

from lab import credentials, names
from tests.harness.fixture import LabFixture


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def put_secret(lab: LabFixture, name: str, values: dict[str, str]) -> None:
    metadata = {"name": name, "namespace": names.ENGINE_NAMESPACE}
    lab.api.apply({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": values})


@contextmanager
def listener(answer: Callable[[str, dict], int]) -> Iterator[str]:
    """Yields its URL. `answer` gets each request's path and JSON, and returns the status."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(answer(self.path, body))
            self.end_headers()

        do_PUT = do_POST

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Bmcs:
    """One emulator with a system for each node. Switching a system switches the lab's machine."""

    def __init__(
        self, lab: LabFixture, folder: Path, nodes: list[str], *, dies_at_a_command: bool = False
    ) -> None:
        self._dies = dies_at_a_command
        self._lab, self._folder, self._port = lab, folder, free_port()
        self._ids = {node: str(uuid4()) for node in nodes}
        self.urls = {
            n: f"https://127.0.0.1:{self._port}/redfish/v1/Systems/{id}" for n, id in self._ids.items()
        }
        credentials.write_loopback_certificate(folder / "ca.crt", credentials.write_key(folder / "key"))
        # The planted secret, so that the referee searches for it.
        password = lab.description.planted_secret
        self.secret = {"username": "admin", "password": password, "ca.crt": (folder / "ca.crt").read_text()}
        (folder / "users").write_text(
            f"admin:{bcrypt.hashpw(password.encode(), bcrypt.gensalt(4)).decode()}\n"
        )

    def commands(self, node: str) -> int:
        lines = (self._folder / "log").read_text().splitlines()
        return sum(f"POST /redfish/v1/Systems/{self._ids[node]}/Actions" in line for line in lines)

    @contextmanager
    def running(self) -> Iterator[None]:
        folder = self._folder
        with listener(self._switch) as wire, (folder / "log").open("w") as log:
            system = {"power_state": "On", "external_notifier": True, "nics": []}
            settings = {
                "SUSHY_EMULATOR_FAKE_SYSTEMS": [
                    system | {"uuid": id, "name": n} for n, id in self._ids.items()
                ],
                "SUSHY_EMULATOR_STATE_DIR": str(folder),
                "SUSHY_EMULATOR_AUTH_FILE": str(folder / "users"),
                "SUSHY_EMULATOR_FEATURE_SET": "minimum",
                "EXTERNAL_NOTIFICATION_URL": wire,
            }
            (folder / "conf").write_text("".join(f"{key} = {value!r}\n" for key, value in settings.items()))
            command = [
                sys.executable,
                "-m",
                "sushy_tools.emulator.main",
                "--fake",
                "--config",
                folder / "conf",
            ]
            command += ["--interface", "127.0.0.1", "--port", str(self._port)]
            command += ["--ssl-certificate", folder / "ca.crt", "--ssl-key", folder / "key"]
            with subprocess.Popen(command, stdout=log, stderr=log, env={}) as self._emulator:
                try:
                    self._lab.wait_for(lambda: is_listening(self._port), "the BMC emulator")
                    yield
                finally:
                    self._emulator.kill()

    def _switch(self, _: str, system: dict) -> int:
        lab, node = self._lab, system["name"]
        if self._dies:
            self._emulator.kill()
        elif not system.get("pending_power"):
            if system["power_state"] == "Off":
                lab.inject(node, "power-off")
                lab.wait_for(lambda: "power-cycle" in lab.journal_events(node), f"{node} to lose power")
            else:
                lab.withdraw(node, "power-off")
        return 200
