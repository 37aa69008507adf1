"""The settings in deploy/, on a real server. `.ci/deploy` checks the files' form."""

import re
import subprocess

import grpc
import pytest
import trustme
import yaml
from grpc_health.v1 import health_pb2, health_pb2_grpc

from juece import Tls, UnauthenticatedError
from juece_server.workers.memory import WORKER_BYTES
from tests.http.calling import connect
from tests.servers import ROOT, free_port
from tests.studio.driving import installed

COMPOSE = yaml.safe_load((ROOT / "deploy" / "compose.yaml").read_text())["services"]["juece"]
POD = next(yaml.safe_load_all((ROOT / "deploy" / "kubernetes.yaml").read_text()))["spec"]["template"]["spec"]
(CONTAINER,) = POD["containers"]
POD_ENV = {entry["name"]: entry["value"] for entry in CONTAINER["env"]}
WEIGHT_BYTES, FRONT_BYTES = 4 * 800_000_000, 1 << 30  # the default model in float32, and a generous front


def number(text):
    return int(re.match(r"\d+", text)[0])


def test_memory_holds_the_model_and_the_grace_period_holds_the_drain():
    pause = CONTAINER["lifecycle"]["preStop"]["sleep"]["seconds"]
    for env, gib, seconds in (
        (COMPOSE["environment"], COMPOSE["mem_limit"], number(COMPOSE["stop_grace_period"])),
        (POD_ENV, CONTAINER["resources"]["limits"]["memory"], POD["terminationGracePeriodSeconds"] - pause),
    ):
        cache = int(env["JUECE_SERVE_CACHE_MB"]) << 20
        assert number(gib) << 30 >= WEIGHT_BYTES + cache + WORKER_BYTES + FRONT_BYTES
        assert seconds > int(env["JUECE_SERVE_DRAIN_SECONDS"])


def test_the_pods_settings_give_a_secure_server_that_its_probes_reach(fake, tmp_path):
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(tmp_path / "ca")
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(tmp_path / "tls.crt")
    certificate.private_key_pem.write_to_path(tmp_path / "tls.key")
    (tmp_path / "keys.txt").write_text("k\n")
    (probed,) = {CONTAINER[f"{kind}Probe"]["grpc"]["port"] for kind in ("startup", "readiness", "liveness")}
    env = {
        name: value.replace(str(probed), str(port)).replace("/secrets", str(tmp_path))
        for name, value in POD_ENV.items()
    }
    server = fake.serve(env=env)
    with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
        reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    assert reply.status == reply.SERVING
    with server.client(tls=Tls(tmp_path / "ca"), api_key="k") as client:
        assert client.info().workers == 1
    with (
        server.client(tls=Tls(tmp_path / "ca"), api_key="other") as client,
        pytest.raises(UnauthenticatedError),
    ):
        client.info()


def test_composes_server_knows_its_names_and_its_health_check_follows_it(fake):
    server = fake.serve(env={name: value for name, value in COMPOSE["environment"].items() if value})
    with connect(server) as http:
        hosts = "localhost:8787", "juece:8787", "site.test:8787"
        assert [http.get("/healthz", headers={"host": host}).status_code for host in hosts] == [200, 200, 403]
    _, program, *options, url = COMPOSE["healthcheck"]["test"]
    check = [installed(program), *options, url.replace("8787", server.url.rpartition(":")[2])]
    assert subprocess.run(check).returncode == 0
    server.stop()
    assert subprocess.run(check).returncode != 0
