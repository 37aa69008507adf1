"""A stand-in for the model hub, on loopback. Like a mirror, it says that the weights are also on Xet."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "1" * 40


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        path, status = self.path.partition("?")[0], 200
        if "xet" in path:  # a client that asks for a token goes no further, so it reaches no other host
            self.server.asked_for_xet = True
            self.send_error(400)
            return b""
        path += "/revision/main" * bool(re.fullmatch("/api/models/[^/]+/[^/]+", path))
        repository, verb, rest = re.search(
            r"([^/]+/[^/]+)/(tree|revision|resolve)/[^/]+/?(.*)", path
        ).groups()
        files = self.server.repositories.get(repository)
        if files is None:
            status, body = self.server.refusal, b"{}"
        elif verb == "resolve":
            body = files[rest]
            self.server.fetched.add(rest)
        elif verb == "tree":
            listed = [
                {"type": "file", "path": name, "size": len(files[name]), "oid": COMMIT} for name in files
            ]
            body = json.dumps(listed).encode()
        else:
            siblings = [{"rfilename": name} for name in files]
            body = json.dumps({"id": repository, "sha": COMMIT, "siblings": siblings}).encode()
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        if rest.endswith((".safetensors", ".gguf", ".gz")):
            self.send_header("X-Xet-Hash", "2" * 64)
            self.send_header("X-Xet-Refresh-Route", f"http://127.0.0.1:{self.server.server_port}/xet")
        self.end_headers()
        return body

    def log_message(self, *_):
        pass


@contextmanager
def serving(repositories, folder):
    """The server's `env` points a process at it, with an empty cache."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.repositories, server.fetched, server.asked_for_xet, server.refusal = (
            repositories,
            set(),
            False,
            404,
        )
        server.env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(folder / "home"),
            "HF_HUB_CACHE": str(folder / "cache"),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_XET": "",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
            "HF_HUB_DISABLE_PROGRESS_BARS": "1",
            "no_proxy": "127.0.0.1",
        }
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


def files_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
