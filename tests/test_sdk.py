"""Retries, the command line and the installed package."""

import asyncio
import inspect
import json
import subprocess
import sys
import textwrap
import venv
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from click.testing import CliRunner

import juece
from juece import AsyncClient, Client, Noul
from juece.v1 import decision_pb2 as pb
from juece_cli import main
from tests.languages.programs import EMOJI, TYPES
from tests.servers import ROOT, TINY, free_port, run

QUESTIONS = {"q": Noul("?")}
Code = grpc.StatusCode


@pytest.fixture
def scripted():
    """A server that fails as the script says, and then answers. It records each try's time left."""
    script, tries = [], []

    def decide(request, context):
        tries.append(context.time_remaining())
        if script:
            code, pushback = script.pop(0)
            context.set_trailing_metadata([("grpc-retry-pushback-ms", pushback)] if pushback else [])
            context.abort(code, "scripted")
        return pb.DecideResponse().SerializeToString()

    methods = {"Decide": grpc.unary_unary_rpc_method_handler(decide)}
    server = grpc.server(
        ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler("juece.v1.DecisionService", methods)]
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield f"127.0.0.1:{port}", script, tries
    server.stop(0)


def blocking(target, **options):
    with Client(target) as client:
        return client.decide("x", QUESTIONS, **options)


def awaited(target, **options):
    async def call():
        async with AsyncClient(target) as client:
            return await client.decide("x", QUESTIONS, **options)

    return asyncio.run(call())


@pytest.mark.parametrize("decide", [blocking, awaited])
class TestRetries:
    def test_passing_failures_are_retried_within_one_deadline(self, scripted, decide):
        target, script, tries = scripted
        script += [(Code.UNAVAILABLE, None), (Code.RESOURCE_EXHAUSTED, "800")]
        decide(target, timeout=8)
        assert len(tries) == 3 and tries[1] - tries[2] > 0.5  # gRPC rounds a deadline up on the wire

    @pytest.mark.parametrize(
        "code", [Code.INVALID_ARGUMENT, Code.RESOURCE_EXHAUSTED, Code.INTERNAL, Code.NOT_FOUND]
    )
    def test_lasting_failures_are_not(self, scripted, decide, code):
        target, script, tries = scripted
        script.append((code, None))
        with pytest.raises(juece.JueceError) as caught:
            decide(target)
        assert (caught.value.code, len(tries)) == (code, 1)

    def test_a_pushback_past_the_deadline_is_not_waited_for(self, scripted, decide):
        target, script, _ = scripted
        script.append((Code.RESOURCE_EXHAUSTED, "600000"))
        with pytest.raises(juece.ResourceExhaustedError) as caught:
            decide(target, timeout=30)
        assert caught.value.retry_after == 600


def test_methods_show_their_signatures(client):
    assert list(inspect.signature(client.decide).parameters)[:2] == ["state", "questions"]


def test_a_type_checker_sees_arguments_and_results(tmp_path):
    (tmp_path / "user.py").write_text(
        textwrap.dedent("""
        import juece
        reveal_type(juece.Client().decide("x", {"q": juece.Noul("?")}).answers["q"].noul)
        async def main() -> None:
            async for item in juece.AsyncClient().extract_stream(["x"], ["name"]):
                reveal_type(item.result)
        juece.Client().extract("x", ["name"], threshold="high")
        """)
    )
    report = subprocess.run(
        [sys.executable, "-m", "mypy", tmp_path / "user.py"], capture_output=True, text=True, cwd=ROOT
    )
    assert 'float"' in report.stdout and "ExtractResult | None" in report.stdout
    assert 'Argument "threshold"' in report.stdout and "Found 1 error" in report.stdout


def test_decide_draws_bars(server):
    done = run("decide", "雨", "-q", "去哪？", "-o", "山=上山", "-o", "home", "--target", server.target)
    title, *rows = done.stdout.splitlines()
    assert title.startswith("去哪？  ->  ") and [row.split()[0] for row in rows] == ["山", "home"]
    assert sum(row.count("█") for row in rows) == 30


def test_decide_takes_a_task_and_standard_input(server, client, tmp_path):
    task = {
        "questions": {"n": {"type": "score", "instructions": "多少", "criteria": ["少", "多"]}},
        "types": ["人名"],
    }
    (tmp_path / "task.json").write_text(json.dumps(task, ensure_ascii=False), encoding="utf-8-sig")
    typed = "\ufeff卜云舟\r\n"
    done = run(
        "decide", "-", "--task", tmp_path / "task.json", "--json", "--target", server.target, input=typed
    )
    expected = client.decide("卜云舟", task["questions"], types=task["types"])
    printed = json.loads(done.stdout)
    assert printed["answers"]["n"]["score"] == pytest.approx(expected.answers["n"].score, abs=1e-3)
    assert [entity["text"] for entity in printed["entities"]] == [entity.text for entity in expected.entities]


def test_decide_takes_a_task_of_types_alone(server, client, tmp_path):
    (tmp_path / "task.json").write_text(json.dumps({"types": TYPES}))
    done = run("decide", EMOJI, "--task", tmp_path / "task.json", "--target", server.target)
    found = [f"[{entity.start}:{entity.end}]" for entity in client.extract(EMOJI, TYPES).entities]
    assert found and [line.split()[-2] for line in done.stdout.splitlines()] == found


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_pipe_gets_utf8_whatever_the_locale(server, options):
    asked = "雨", "-q", "去哪？", "-o", "山😀", "-o", "家", "--target", server.target
    done = run("decide", *asked, *options, env={"PYTHONIOENCODING": "cp1252"}, encoding="utf-8")
    assert done.returncode == 0 and "山😀" in done.stdout


def test_decide_refuses_input_in_another_encoding():
    done = CliRunner().invoke(main, ["decide", "-", "-q", "?"], input="退款".encode("gbk"))
    assert done.exit_code == 1 and "not UTF-8" in done.stderr


def test_decide_names_a_server_that_is_not_there():
    done = run("decide", "x", "-q", "?", "--target", f"127.0.0.1:{free_port()}")
    assert done.returncode == 1 and done.stderr.startswith("Error: no Juece server answers at 127.0.0.1")


def test_the_base_install_works_alone_on_the_oldest_libraries(server, tmp_path):
    venv.create(tmp_path)
    python, pip = tmp_path / "bin" / "python", [sys.executable, "-m", "pip"]
    oldest = ["grpcio==1.62.*", "protobuf==4.25.*", "click==8.2.*"]
    subprocess.run(
        [*pip, "--python", python, "install", "--quiet", "--no-compile", ROOT, *oldest], check=True
    )

    def juece_command(*arguments):
        return subprocess.run(
            [python, "-I", "-m", "juece", *arguments], capture_output=True, text=True, cwd=tmp_path
        )

    assert "true" in juece_command("decide", "x", "-q", "?", "--target", server.target).stdout
    assert "serve" in juece_command("--help").stdout
    assert "needs the 'torch' or 'gguf' extra" in juece_command("serve", TINY).stderr
    assert list(tmp_path.glob("lib/*/site-packages/juece/py.typed"))


def test_a_pipeline_that_is_never_closed_ends_quietly():
    program = f"""
from juece_server import Pipeline
dropped, kept = (Pipeline.from_pretrained({str(TINY)!r}, precision="float32") for _ in range(2))
thread = dropped._thread
del dropped
thread.join()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
