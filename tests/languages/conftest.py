import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
import trustme

from juece.v1 import decision_pb2 as pb
from juece.wire import PUSHBACK, REQUEST_ID, SERVICE
from tests.languages.programs import Program
from tests.servers import ROOT

DEBIAN_GOPATH = Path("/usr/share/gocode")


def require(present, what):
    if not present:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"needs {what}; see CONTRIBUTING.md")


@pytest.fixture(scope="session")
def node():
    """Runs a script that has the package's exports, its `input`, and `print`, which writes a line of JSON."""
    package = ROOT / "client_ts"
    require(shutil.which("node"), "Node 20 or later")
    require((package / "node_modules").exists(), "`npm ci` in client_ts")
    subprocess.run(["npm", "run", "--silent", "build"], cwd=package, check=True)
    return Program(["node", "--input-type=module", "--eval"], package).script


@pytest.fixture(scope="session")
def go(build_go):
    """The Go example."""
    return build_go("juece")


@pytest.fixture(scope="session")
def build_go(tmp_path_factory):
    """Builds on Debian's gRPC sources where they are installed, and else in the example's module."""
    require(shutil.which("go"), "Go")
    folder, env = ROOT / "examples" / "go", {}
    if (DEBIAN_GOPATH / "src/google.golang.org/grpc").exists():
        link = ROOT / ".cache/gopath/src/juece"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(folder)
        env = {"GO111MODULE": "off", "GOPATH": f"{link.parents[1]}:{DEBIAN_GOPATH}", "CGO_ENABLED": "0"}
    else:
        listed = subprocess.run(["go", "list", "-deps", "./..."], cwd=folder, stdout=subprocess.DEVNULL)
        require(listed.returncode == 0, "the Go version and the modules that examples/go/go.mod names")

    def build(package):
        binary = tmp_path_factory.mktemp("go") / "program"
        subprocess.run(["go", "build", "-o", binary, package], cwd=folder, env=os.environ | env, check=True)
        return Program([binary], folder, {"GRPC_GO_RETRY": "on"})  # Debian's gRPC is too old to have it on

    return build


@pytest.fixture
def secure(fake, tmp_path):
    """A server with TLS and the key "right", and the file of its authority."""
    authority, pem = trustme.CA(), tmp_path / "server.pem"
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("localhost", "127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    return fake.serve("--tls-cert", pem, "--tls-key", pem, "--api-key", "right"), tmp_path / "ca.pem"


class Scripted:
    """A server that fails each try as `script` says, with a code and a pushback, and then answers."""

    def __init__(self):
        self.script, self.tries = [], []
        handlers = {
            "Decide": grpc.unary_unary_rpc_method_handler(self._decide),
            "DecideStream": grpc.stream_stream_rpc_method_handler(self._accept),
        }
        self.server = grpc.server(
            ThreadPoolExecutor(2),
            [grpc.method_handlers_generic_handler(SERVICE, handlers)],
            options=[("grpc.max_receive_message_length", -1)],
        )
        self.target = f"127.0.0.1:{self.server.add_insecure_port('127.0.0.1:0')}"

    def _decide(self, _, context):
        self.tries.append(time.monotonic())
        if self.script:
            code, pushback = self.script.pop(0)
            context.set_trailing_metadata([(PUSHBACK, str(pushback))] if pushback else [])
            context.abort(grpc.StatusCode[code], "as scripted")
        answers = [pb.Answer(name="department", choice="other"), pb.Answer(name="urgent", noul=0.5)]
        return pb.DecideResponse(answers=answers, usage={}, model={}).SerializeToString()

    def _accept(self, messages, context):
        context.send_initial_metadata([(REQUEST_ID, "accepted")])
        yield self._decide(next(messages), context)


@pytest.fixture
def scripted():
    scripted = Scripted()
    scripted.server.start()
    yield scripted
    scripted.server.stop(0)
