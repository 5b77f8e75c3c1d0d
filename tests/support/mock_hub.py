"""A hub on loopback that speaks the real one's protocol, and misbehaves on request."""

import hashlib
import json
import ssl
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

NAME = "owner/name"


@dataclass(frozen=True)
class Request:
    method: str
    file: str
    authorization: str | None
    range: str | None


def checksum(file: str, data: bytes) -> str:
    if file.endswith(".safetensors"):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class Hub(ThreadingHTTPServer):
    """Serves `files` as NAME. Weights are redirected to `store`, another Hub, if there is one."""

    def __init__(self, files: dict[str, bytes], tls: ssl.SSLContext | None = None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.files = files
        self.commit = "1" * 40
        self.store: Hub | None = None
        self.requests: list[Request] = []
        self.refusal: tuple[int, dict[str, str]] | None = None  # The answer to everything.
        # By method and file, the answers to give in turn before the honest one.
        self.faults: dict[tuple[str, str], list[tuple[int, dict[str, str]]]] = {}
        self.delays: dict[tuple[str, str], float] = {}  # The seconds before each answer.
        self.headers: dict[str, str] = {}  # These take the place of the honest ones.
        # The rest apply to the bodies of weights.
        self.cuts: list[int] = []  # For each request in turn, the bytes sent before hanging up.
        self.damage = lambda data: data
        self.ignores_ranges = False
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self) -> None:
        self.shutdown()
        self.server_close()

    def downloads(self) -> list[str]:
        return [request.file for request in self.requests if request.method == "GET"]


class Handler(BaseHTTPRequestHandler):
    server: Hub

    def log_message(self, *_: Any) -> None:
        pass

    def answer(self, status: int, headers: dict[str, Any], body: bytes = b"") -> None:
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers | self.server.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def list_folder(self, folder: str) -> None:
        paths = [path for path in self.server.files if path.startswith(folder + "/")]
        if not paths:
            return self.answer(404, {"X-Error-Code": "EntryNotFound"})
        entries = [{"type": "file", "path": path, "size": 1, "oid": "0"} for path in paths]
        self.answer(200, {}, json.dumps(entries).encode())

    def do_GET(self) -> None:
        hub = self.server
        if f"/api/models/{NAME}/tree/" in self.path:
            return self.list_folder(self.path.partition("?")[0].rpartition("/")[2])
        if "/api/" in self.path:
            return self.answer(404, {})
        name, _, rest = self.path.removeprefix(hub.url).lstrip("/").partition("/resolve/")
        file = rest.partition("/")[2]
        wanted = self.headers["Range"]
        hub.requests.append(Request(self.command, file, self.headers["Authorization"], wanted))
        if hub.refusal:
            return self.answer(*hub.refusal)
        time.sleep(hub.delays.get((self.command, file), 0))
        if faults := hub.faults.get((self.command, file)):
            return self.answer(*faults.pop(0))
        if name == "owner/old-name":
            return self.answer(307, {"Location": f"/{NAME}/resolve/{rest}"})
        if name != NAME:
            return self.answer(401, {"X-Error-Code": "RepoNotFound"})
        commit = {"X-Repo-Commit": hub.commit}
        if file not in hub.files:
            return self.answer(404, commit | {"X-Error-Code": "EntryNotFound"})
        data = hub.files[file]
        tag = f'"{checksum(file, data)}"'
        is_large = file.endswith(".safetensors")
        if is_large and hub.store:
            linked = {"X-Linked-Etag": tag, "X-Linked-Size": len(data)}
            return self.answer(302, commit | linked | {"Location": hub.store.url + self.path})
        if not is_large or self.command == "HEAD":
            return self.answer(200, commit | {"ETag": tag}, data)
        start = int(wanted[6:-1]) if wanted and not hub.ignores_ranges else 0
        body = hub.damage(data)[start:]
        headers = commit | {"ETag": tag, "Content-Length": len(body)}
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        self.answer(206 if start else 200, headers, body[: hub.cuts.pop(0)] if hub.cuts else body)

    do_HEAD = do_GET
