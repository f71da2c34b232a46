"""One web server for the guest: its apt mirror, its image registry, and the ear of its witness."""

import contextlib
import hashlib
import re
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote

_REGISTRY = re.compile(r"/v2/(?P<image>[\w-]+)/(?P<kind>manifests|blobs)/(?:sha256:(?P<digest>\w+)|[\w.-]+)")
_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
_CHUNK = 65536


class Mirror(ThreadingHTTPServer):
    def __init__(self, repositories: Path) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.repositories = repositories
        # The repository of Debian's own packages, if a test needs any.
        self.debian = repositories / "debian"
        # The folder of each image, by its name.
        self.images: dict[str, Path] = {}
        self.on_testimony: Callable[[dict[str, list[str]]], None] = lambda _: None
        # These two apply to apt alone.
        self.is_down = False
        self.bytes_per_second = float("inf")
        # When each path was last served in full.
        self.served: dict[str, float] = {}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Mirror

    def do_GET(self) -> None:
        if asked := _REGISTRY.fullmatch(self.path):
            self._send_from_image(**asked.groupdict())
        elif self.server.is_down:
            self.send_error(503)
        elif ".." in (path := Path(unquote(self.path).lstrip("/"))).parts:
            self.send_error(404)
        elif path.is_relative_to("debian"):
            self._send(self.server.debian / path.name, {}, self.server.bytes_per_second)
        else:
            self._send(self.server.repositories / path, {}, self.server.bytes_per_second)

    do_HEAD = do_GET

    def do_POST(self) -> None:
        self.server.on_testimony(parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_) -> None:
        pass

    def _send_from_image(self, image: str, kind: str, digest: str | None) -> None:
        if not (layout := self.server.images.get(image)):
            return self.send_error(404)
        if kind == "blobs":
            return self._send(layout / str(digest), {})
        manifest = layout / "manifest.json"
        digest = f"sha256:{hashlib.sha256(manifest.read_bytes()).hexdigest()}"
        return self._send(manifest, {"Content-Type": _MANIFEST, "Docker-Content-Digest": digest})

    def _send(self, file: Path, headers: dict[str, str], rate: float = float("inf")) -> None:
        if not file.is_file():
            self.send_error(404)
            return
        self.send_response(200)
        for name, value in (headers | {"Content-Length": str(file.stat().st_size)}).items():
            self.send_header(name, value)
        self.end_headers()
        with file.open("rb") as content, contextlib.suppress(ConnectionError):
            while self.command == "GET" and (chunk := content.read(_CHUNK)):
                time.sleep(len(chunk) / rate)
                self.wfile.write(chunk)
            self.server.served[self.path] = time.time()
