"""Behind nginx, and behind a balancer that sees only TCP."""

import os
import re
import shutil
import socket
import ssl
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import grpc
import httpx2
import psutil
import pytest
import trustme

from juece import Client, InvalidArgumentError, Noul, Tls
from tests import crowds
from tests.http.calling import BODY, connect
from tests.servers import ROOT, free_port, until

QUESTIONS = {"q": Noul("?")}


@pytest.fixture
def nginx(tmp_path):
    """Runs nginx on a configuration, until the port answers."""
    program = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("nginx is not installed")

    def listens(port):
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    def start(http, port):
        folders = "".join(
            f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        own = "daemon off; master_process off; pid pid; events {}"
        (tmp_path / "nginx.conf").write_text(f"{own} http {{ access_log off; {folders}\n{http} }}")
        process = stack.enter_context(
            subprocess.Popen([program, "-p", tmp_path, "-c", "nginx.conf", "-e", "log"])
        )
        stack.callback(process.kill)
        until(lambda: listens(port), 10)

    with ExitStack() as stack:
        yield start


@pytest.fixture
def proxied(fake, nginx, tmp_path):
    """deploy/nginx.conf, with only its addresses changed."""
    replicas, port, authority = (
        [fake.serve("--connection-seconds", 1) for _ in range(2)],
        free_port(),
        trustme.CA(),
    )
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(tmp_path / "juece.pem")
    issued.private_key_pem.write_to_path(tmp_path / "juece.key")
    authority.cert_pem.write_to_path(tmp_path / "ca")
    addresses = iter(
        [*(one.target for one in replicas), *(one.url.removeprefix("http://") for one in replicas)]
    )
    config = re.sub(r"127\.0\.0\.1:\d+", lambda _: next(addresses), (ROOT / "deploy/nginx.conf").read_text())
    nginx(config.replace("listen 9443", f"listen 127.0.0.1:{port}"), port)
    return SimpleNamespace(replicas=replicas, target=f"127.0.0.1:{port}", ca=tmp_path / "ca")


def test_the_nginx_configuration_passes_streams_errors_and_http(proxied):
    tls = Tls(proxied.ca)
    with grpc.secure_channel(proxied.target, tls.credentials()) as channel:  # which resumes nothing
        batches = [crowds.batch([{"text": "x"}] * 256, id_length=4000)] * 8
        answered = [
            item.HasField("result") for reply in crowds.stream(channel, batches) for item in reply.items
        ]
        assert answered == [True] * 2048
    with Client(proxied.target, tls=tls, retry=False) as client:
        assert all(item.result for item in client.decide_stream(["x" * 3000] * 1000, QUESTIONS))
        with pytest.raises(InvalidArgumentError, match="the limit is 16,384") as caught:
            client.decide("7" * 20_000, QUESTIONS)
        assert caught.value.request_id
    context, url = ssl.create_default_context(cafile=proxied.ca), f"https://{proxied.target}"
    with httpx2.Client(base_url=url, verify=context, trust_env=False) as http:
        padded = BODY | {"padding": " " * (3 << 20)}
        assert http.post("/v1/decide", json=padded, headers={"origin": url}).status_code == 200


def test_a_stream_through_nginx_outlasts_a_replica(proxied):
    with Client(proxied.target, tls=Tls(proxied.ca)) as client:
        items = client.decide_stream(map(str, range(5000)), QUESTIONS)
        first = next(items)
        busy = max(proxied.replicas, key=lambda one: one.metric("stream_items_total"))
        busy.process.terminate()
        assert [item.id for item in (first, *items) if item.result] == list(map(str, range(5000)))


def test_a_draining_server_sends_its_clients_away_at_once(fake):
    server = fake.serve()
    fake.hold()
    with crowds.channel(server) as channel, connect(server) as http, ThreadPoolExecutor() as threads:
        accepted = threads.submit(crowds.decide, channel, crowds.nested_call("1"))
        fake.until_held()
        server.process.terminate()
        until(lambda: http.get("/healthz").headers.get("connection") == "close")
        # A new call leaves the old connection, and a balancer finds the port closed.
        until(lambda: "Connection refused" in refusal(channel), 10)
        assert not accepted.done()
        fake.release()
        assert accepted.result()
    assert server.process.wait(20) == 0


def refusal(channel):
    with pytest.raises(grpc.RpcError) as caught:
        crowds.decide(channel, crowds.nested_call("1"))
    return caught.value.details()


def test_busy_clients_connect_again_and_lose_nothing(fake):
    server, peers = fake.serve("--connection-seconds", 1), {}
    ports = [int(address.rpartition(":")[2]) for address in (server.target, server.url)]

    def have_moved():
        for one in psutil.Process(server.process.pid).net_connections():
            if one.raddr:
                peers.setdefault(one.laddr.port, set()).add(one.raddr.port)
        return all(len(peers.get(port, ())) >= 3 for port in ports)

    with crowds.channel(server) as channel, connect(server) as http:

        def batches():
            deadline = time.monotonic() + 30
            while not have_moved() and time.monotonic() < deadline:
                crowds.decide(channel, crowds.nested_call("1"))
                http.post("/v1/decide", json=BODY).raise_for_status()
                yield crowds.batch([{"text": "x"}])

        assert all(
            item.HasField("result") for reply in crowds.stream(channel, batches()) for item in reply.items
        )
        assert have_moved()
