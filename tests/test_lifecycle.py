"""Starting, reloading and stopping."""

import json
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from juece import Choice, Noul, UnavailableError
from juece_server import LoadError, Pipeline
from juece_server.model import hub
from juece_server.model.checkpoint import DEFAULT_MODEL
from juece_server.workers import memory
from tests.servers import TINY, TINY_GGUF, free_port, run, until

QUESTIONS = {"q": Noul("?")}
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def health(server, target=None):
    with grpc.insecure_channel(target or server.target) as channel:
        status = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status
    return health_pb2.HealthCheckResponse.ServingStatus.Name(status)


@pytest.fixture
def model(tmp_path):
    return shutil.copytree(TINY, tmp_path / "model")


def configure(model, **changes):
    file = model / "decision_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def test_the_default_is_loopback(server):
    listening = [
        c.laddr.ip for c in psutil.Process(server.process.pid).net_connections() if c.status == "LISTEN"
    ]
    assert {ip.removeprefix("::ffff:") for ip in listening} == {"127.0.0.1"}


def test_sigterm_finishes_accepted_work_and_exits_0(fake):
    server = fake.serve("--health-port", probes := free_port())
    workers = server.workers()
    with server.client(retry=False) as client, ThreadPoolExecutor() as threads:
        assert health(server) == "SERVING"
        fake.hold()
        accepted = threads.submit(client.tournament, "x", Choice("?", {str(n): "" for n in range(99)}))
        fake.until_held()
        for process in [server.process, *workers]:  # as a service manager does
            process.terminate()
        until(lambda: health(server, f"127.0.0.1:{probes}") == "NOT_SERVING")
        with pytest.raises(UnavailableError):
            client.decide("x", QUESTIONS)
        fake.release()
        assert len(accepted.result().ranking) == 99
    assert not server.events("replacing a worker")
    assert server.process.wait(20) == 0
    assert not any(worker.is_running() for worker in workers)
    assert "Traceback" not in server.log()


def test_sighup_swaps_the_model_under_load_and_mixes_no_answer(fake, model):
    server = fake.serve(model=model)
    question = {"q": Choice("?", {str(number): "" for number in range(40)})}  # two rounds
    with server.client(retry=False) as client, ThreadPoolExecutor() as threads:
        old = client.decide("x", question)

        def until_new(_):
            results = [client.decide("x", question)]
            while results[-1].fingerprint == old.fingerprint:
                results.append(client.decide("x", question))
            return results

        calls = threads.map(until_new, range(3))
        configure(model, temperature=3)
        server.process.send_signal(signal.SIGHUP)
        results = [result for own in calls for result in own]
        new = client.decide("x", question)
    assert new.answers != old.answers
    assert all(
        result.answers == (old if result.fingerprint == old.fingerprint else new).answers
        for result in results
    )
    until(lambda: len(server.workers()) == 1)


def test_a_failed_reload_keeps_the_old_model(fake, model):
    server = fake.serve(model=model)
    with server.client(retry=False) as client:
        before = client.decide("x", QUESTIONS)
        (model / "model.safetensors").write_bytes(b"damaged")
        server.process.send_signal(signal.SIGHUP)
        until(lambda: server.metric("reloads_total", outcome="failed"))
        after = client.decide("x", QUESTIONS)
    assert (after.answers, after.fingerprint) == (before.answers, before.fingerprint)
    assert "damaged" in server.events("the reload failed; keeping the old model")[0]["cause"]


def test_a_reload_refuses_a_model_whose_settings_have_vanished(fake, tmp_path):
    model = shutil.copytree(TINY_GGUF, tmp_path / "model")
    server = fake.serve(model=model)
    with server.client(retry=False) as client:
        before = client.decide("x", QUESTIONS)
        (model / "decision_config.json").unlink()
        server.process.send_signal(signal.SIGHUP)
        until(lambda: server.metric("reloads_total", outcome="failed"))
        after = client.decide("x", QUESTIONS)
    assert (after.answers, after.fingerprint) == (before.answers, before.fingerprint)
    assert "decision_config.json has vanished" in server.log()


def test_a_replacement_worker_never_serves_new_weights_under_the_old_fingerprint(fake, model):
    server = fake.serve(model=model)
    with server.client() as client:
        before = client.info().fingerprint
        weights = model / "model.safetensors"
        weights.write_bytes(weights.read_bytes()[:-2] + b"\1\1")
        server.workers()[0].kill()
        assert client.decide("x", QUESTIONS).fingerprint != before


def refusal(*arguments, **options):
    done = run("serve", "--port", 0, "--http-port", 0, *arguments, timeout=60, **options)
    assert done.returncode == 1 and not done.stdout
    (line,) = done.stderr.splitlines()
    return line


def truncate(file):
    file.write_bytes(file.read_bytes()[:50_000])


DAMAGE = {
    "model.safetensors is damaged": lambda model: truncate(model / "model.safetensors"),
    "tokenizer.json is damaged": lambda model: truncate(model / "tokenizer.json"),
    "pickled weights are not loaded": lambda model: (model / "model.safetensors").rename(
        model / "pytorch_model.bin"
    ),
    "temperature: Input should be greater than 0": lambda model: configure(model, temperature=0),
    "TypeError": lambda model: (model / "chat_template.jinja").write_text("{{ 1 + 'a' }}"),
    "decision_config.json is missing": lambda model: (model / "decision_config.json").unlink(),
    "prompt_version": lambda model: configure(model, prompt_version="v9"),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_checkpoint_is_refused_with_its_cause_alone(model, message, capfd):
    DAMAGE[message](model)
    with pytest.raises(LoadError, match=message):
        Pipeline.from_pretrained(model)
    assert capfd.readouterr() == ("", "")


def test_a_fault_that_only_a_worker_finds_gives_one_line(model):
    configure(model, extraction={"head": {"hidden_size": 96, "width_dim": 8}})
    assert "span_head.width.weight" in refusal(model)


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json"])
def test_a_gguf_file_names_what_is_missing_beside_it(tmp_path, name):
    folder = shutil.copytree(TINY_GGUF, tmp_path / "model", ignore=shutil.ignore_patterns(name))
    with pytest.raises(LoadError, match=f"{name} is missing"):
        Pipeline.from_pretrained(folder / "tiny-F32.gguf")


def test_a_bad_path_gives_one_line():
    assert "is not a folder" in refusal("./no/such/model")


@pytest.mark.parametrize("option", ["--port", "--http-port"])
def test_a_port_in_use_gives_one_line(server, option):
    port = (server.target if option == "--port" else server.url).rpartition(":")[2]
    assert f"already in use. Check --host and {option}" in refusal(TINY, option, port)


def test_a_load_that_would_not_fit_is_refused_with_the_figures():
    assert "1000.0 GiB of cache" in refusal(TINY, env={"JUECE_SERVE_CACHE_MB": "1024000"})


@pytest.mark.parametrize(
    ("line", "files"),
    [
        (
            "0::/pod/box",
            {"pod/memory.max": "1000", "pod/memory.current": "700", "pod/memory.stat": "inactive_file 50"},
        ),
        (
            "4:memory:/elsewhere",
            {
                "memory/memory.limit_in_bytes": "1000",
                "memory/memory.usage_in_bytes": "700",
                "memory/memory.stat": "total_inactive_file 50",
            },
        ),
    ],
)
def test_free_memory_respects_a_control_group(tmp_path, monkeypatch, line, files):
    for name, content in {"own": line, **files}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "OWN_CGROUPS", tmp_path / "own")
    assert memory.free_memory() == 350


def test_a_hub_that_never_answers_names_the_ways_round_it(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}", "HF_HOME": str(tmp_path)}
        line = refusal(env=env)
    assert "no answer in 8 s" in line and "HF_ENDPOINT" in line and "ModelScope" in line


@pytest.mark.parametrize("whole", [True, False])
def test_a_cached_copy_without_its_temperature_is_not_served_offline(tmp_path, whole):
    repository = tmp_path / "hub" / "models--quincyqiang--chinese-decision-unified-0.8b"
    left_out = shutil.ignore_patterns("" if whole else "decision_config.json")
    shutil.copytree(TINY, repository / "snapshots" / ("a" * 40), ignore=left_out)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("a" * 40)
    script = f"from juece_server.model.opening import *; print(open_checkpoint({DEFAULT_MODEL!r}).decision)"
    command = ["env", f"HF_HOME={tmp_path}", "HF_HUB_OFFLINE=1", sys.executable, "-c", script]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "temperature=1.37" in done.stdout if whole else "cannot download" in done.stderr


def test_a_downloaded_model_opens_offline_and_at_its_revision():
    folder = hub.fetch(SMOL).path
    calls = f"fetch({SMOL!r}).path, fetch({SMOL!r}, {folder.name!r}).path"
    script = f"from juece_server.model.hub import fetch; print({calls})"
    offline = ["env", f"HF_ENDPOINT=http://127.0.0.1:{free_port()}", sys.executable, "-c", script]
    assert subprocess.check_output(offline, text=True).split() == [str(folder)] * 2
    with pytest.raises(LoadError, match="no revision"):
        hub.fetch(str(folder), "main")
