"""Keys, TLS, health, reflection, metrics and logs."""

import json
import os
import queue
import re
import shutil
import signal
import ssl
import subprocess
import urllib.error
import urllib.request
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from types import SimpleNamespace

import grpc
import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from grpc_health.v1 import health_pb2, health_pb2_grpc

from juece import (
    Client,
    FailedPreconditionError,
    InvalidArgumentError,
    Noul,
    Tls,
    UnauthenticatedError,
    UnavailableError,
)
from tests.http.calling import connect
from tests.servers import ROOT, TINY, run, until
from tests.test_streams import Driven

QUESTIONS = {"q": Noul("?")}
DOCUMENT = "私密" * 100


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca")
    for name in ("server", "first", "second"):
        issued = authority.issue_cert("127.0.0.1")
        issued.cert_chain_pems[0].write_to_path(folder / name)
        issued.private_key_pem.write_to_path(folder / f"{name}_key")
    files = SimpleNamespace(**{path.name: path for path in folder.iterdir()})
    files.options = ("--tls-cert", files.server, "--tls-key", files.server_key)
    return files


def is_serving(channel):
    with channel:
        reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    return reply.status == reply.SERVING


def cost(server, **options):
    with server.client(**options) as client:
        return client.decide(DOCUMENT, QUESTIONS).usage.computed_tokens


def test_keys_over_tls(fake, pems, tmp_path):
    (tmp_path / "keys").write_bytes("\ufeff# team\r\none \r\n\r\n".encode())
    server = fake.serve(
        *pems.options, "--api-key-file", tmp_path / "keys", env={"JUECE_SERVE_API_KEY": "two words\n"}
    )
    tls = Tls(pems.ca)
    first, again, other = (cost(server, tls=tls, api_key=key) for key in ("one", "one", "two words"))
    assert again < first == other  # another key finds nothing in the cache
    for key in (None, "wrong", "# team", "two"):
        with pytest.raises(UnauthenticatedError):
            cost(server, tls=tls, api_key=key)
    for kind in (Client, Driven):
        with kind(server.target, tls=tls) as client, pytest.raises(UnauthenticatedError):
            list(client.decide_stream(["x"], QUESTIONS))
    with pytest.raises(UnavailableError):
        cost(server, api_key="one", retry=False)

    assert is_serving(grpc.secure_channel(server.target, tls.credentials()))
    context = ssl.create_default_context(cafile=pems.ca)
    assert urllib.request.urlopen(f"{server.url}/healthz", context=context).read() == b"SERVING"
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.urlopen(f"{server.url}/metrics", context=context)
    assert "wrong" not in server.log()


def test_mutual_tls(fake, pems):
    server = fake.serve(*pems.options, "--tls-client-ca", pems.ca, "--health-port", 0)
    first, second = Tls(pems.ca, pems.first, pems.first_key), Tls(pems.ca, pems.second, pems.second_key)
    new, again, other = (cost(server, tls=tls) for tls in (first, first, second))
    assert again < new == other
    with pytest.raises(UnavailableError):
        cost(server, tls=Tls(pems.ca), retry=False)
    with pytest.raises(OSError):
        urllib.request.urlopen(f"{server.url}/metrics", context=ssl.create_default_context(cafile=pems.ca))
    probe = re.search(r"health (\S+)", server.banner)[1]
    assert is_serving(grpc.insecure_channel(probe))
    with Client(probe) as client, pytest.raises(Exception, match="not found"):
        client.info()


def test_beyond_loopback_needs_tls_and_credentials(pems):
    for options in ((), pems.options, ("--api-key", "k")):
        done = run("serve", "no/such/model/", "--host", "0.0.0.0", *options)
        assert done.returncode == 1 and "--insecure" in done.stderr


def test_a_key_file_without_keys_does_not_open_the_server(tmp_path):
    (tmp_path / "keys").write_text("\n")
    assert "holds no API key" in run("serve", TINY, "--api-key-file", tmp_path / "keys").stderr


@pytest.mark.parametrize("name", ["API_KEY", "API_KEY_FILE", "TLS_CLIENT_CA"])
def test_an_empty_variable_does_not_open_the_server(name):
    done = run("serve", "no/such/model/", env={f"JUECE_SERVE_{name}": ""})
    assert done.returncode == 1 and f"JUECE_SERVE_{name} is empty" in done.stderr


def hang_up(server, outcome="done"):
    """Send SIGHUP, and wait until the keys or certificates have been read."""
    said = "reloaded the" if outcome == "done" else "could not be read"
    before = server.log().count(said)
    server.process.send_signal(signal.SIGHUP)
    until(lambda: server.log().count(said) > before)


def test_sighup_reads_the_keys_again(fake, tmp_path):
    (keys := tmp_path / "keys").write_text("old\nkept\n")
    server, texts = fake.serve("--api-key-file", keys), queue.SimpleQueue()

    def works(key):
        with connect(server, headers={"authorization": f"Bearer {key}"} if key else {}) as http:
            status = http.get("/v1/models").status_code
        try:
            return cost(server, api_key=key) > 0 and status == 200
        except UnauthenticatedError:
            assert status == 401
            return False

    with server.client(api_key="old") as client:
        stream = client.decide_stream(iter(texts.get, None), QUESTIONS)
        texts.put("before")
        assert next(stream).result
        keys.write_text("kept\nnew\n")
        hang_up(server)
        texts.put("after")
        with pytest.raises(UnauthenticatedError, match="removed"):
            next(stream)
        texts.put(None)
    assert [works(key) for key in ("old", "kept", "new")] == [False, True, True]
    keys.unlink()
    hang_up(server, "failed")
    assert works("new")
    keys.write_text("# nobody\n")
    hang_up(server)
    assert not works("new") and not works(None)


def test_sighup_reads_the_certificates_again(fake, tmp_path):
    cert, key, ca = (tmp_path / name for name in ("cert", "key", "ca"))

    def renew(name):
        """A new authority, for the server and its clients."""
        issued = (authority := trustme.CA()).issue_cert("127.0.0.1")
        for blob, path in (
            (issued.cert_chain_pems[0], cert),
            (issued.private_key_pem, key),
            (authority.cert_pem, ca),
        ):
            blob.write_to_path(path)
        return Tls(*(shutil.copy(path, f"{path}.{name}") for path in (ca, cert, key)))

    def reached(tls):
        context = ssl.create_default_context(cafile=tls.ca)
        context.load_cert_chain(tls.cert, tls.key)
        ports = set()
        with suppress(OSError):
            ports.add(urllib.request.urlopen(f"{server.url}/healthz", context=context) and "http")
        with suppress(UnavailableError):
            ports.add(cost(server, tls=tls, retry=False) and "grpc")
        return ports

    old = renew("old")
    server = fake.serve("--tls-cert", cert, "--tls-key", key, "--tls-client-ca", ca)
    new = renew("new")
    assert reached(old) == {"http", "grpc"}
    hang_up(server)
    assert reached(new) == {"http", "grpc"}
    assert not reached(old) and not reached(Tls(new.ca, old.cert, old.key))
    cert.write_text("half a file")
    hang_up(server, "failed")
    assert reached(new) == {"http", "grpc"}


@pytest.mark.parametrize(
    ("key", "works"),
    [
        (ed25519.Ed25519PrivateKey.generate(), False),
        (ec.generate_private_key(ec.SECP521R1()), False),
        (ec.generate_private_key(ec.SECP384R1()), True),
        (rsa.generate_private_key(65537, 2048), True),
    ],
)
def test_a_certificate_is_refused_unless_grpc_can_use_it(fake, tmp_path, key, works):
    name, now = x509.Name.from_rfc4514_string("CN=localhost"), datetime.now(UTC)
    made = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    made = made.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
    signed = made.sign(key, None if isinstance(key, ed25519.Ed25519PrivateKey) else hashes.SHA256())
    (cert := tmp_path / "cert").write_bytes(signed.public_bytes(Encoding.PEM))
    (tmp_path / "key").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    options = ("--tls-cert", cert, "--tls-key", tmp_path / "key")
    if works:
        assert cost(fake.serve(*options), tls=Tls(cert))
    else:
        assert "gRPC cannot use the key of --tls-cert" in run("serve", "no/such/model/", *options).stderr


def test_reloads_have_their_series_before_the_first(server):
    with connect(server) as http:
        page = http.get("/metrics").text
    assert all(f'juece_reloads_total{{outcome="{outcome}"}} 0.0' in page for outcome in ("done", "failed"))


def test_the_sdk_sends_no_key_in_clear_unless_told_to():
    """Making a client connects to nothing."""
    with pytest.raises(FailedPreconditionError, match="in clear"):
        Client("juece.invalid:50051", api_key="k")
    for options in ({"tls": True}, {"insecure": True}):
        assert Client("juece.invalid:50051", api_key="k", **options).target


def test_logs_and_metrics_follow_a_call_without_its_text(fake):
    server = fake.serve()
    cost(server)
    cost(server)
    with server.client() as client, pytest.raises(InvalidArgumentError) as caught:
        client.decide(DOCUMENT, {"私密": Noul("7" * 20_000)})
    assert server.logged_call(caught.value.request_id)["code"] == "INVALID_ARGUMENT"
    assert all(line.startswith("{") for line in server.log().splitlines())
    assert "私密" not in server.log() and json.dumps("私密").strip('"') not in server.log()
    assert [
        server.metric("calls_total", method="Decide", code=code) for code in ("OK", "INVALID_ARGUMENT")
    ] == [2, 1]
    assert (server.metric("cache_hits_total"), server.metric("queue_seconds_count")) == (1, 2)
    assert (
        server.metric("step_tokens_sum")
        == server.metric("computed_tokens_total")
        < server.metric("input_tokens_total")
    )


def test_grpcurl_needs_no_schema(server):
    grpcurl = shutil.which("grpcurl") or shutil.which(ROOT / ".cache/grpcurl/bin/grpcurl")
    if not grpcurl and not os.environ.get("CI"):
        pytest.skip("grpcurl is not installed")

    def call(*arguments):
        return subprocess.check_output([grpcurl, "-plaintext", *arguments], text=True)

    assert "juece.v1.DecisionService" in call(server.target, "list")
    assert "SERVING" in call(server.target, "grpc.health.v1.Health/Check")
    request = {"state": {"text": "x"}, "questions": [{"name": "q", "noul": {}}]}
    reply = json.loads(call("-d", json.dumps(request), server.target, "juece.v1.DecisionService/Decide"))
    assert 0 < reply["answers"][0]["noul"] < 1
