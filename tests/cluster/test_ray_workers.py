"""`juece serve --ray`, on real clusters."""

import asyncio
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from juece import AsyncClient, InternalError
from juece_server import LoadError
from juece_server.workers.placement import Settings
from juece_server.workers.ray import cluster
from juece_server.workers.ray.cluster import divide
from juece_server.workers.resources import core_count
from tests.cases import call, cases, check
from tests.cluster.nodes import Nodes, actors, kill
from tests.conftest import Fake
from tests.servers import TINY, Server, free_port, until
from tests.test_faults import QUESTIONS, answers, is_gone
from tests.test_lifecycle import configure, refusal

STATES = [str(number) for number in range(600)]
IMPATIENT = {  # Ray then takes seconds, not a quarter of a minute, to give a node up
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "300",
}


def test_golden_cases_on_a_local_ray_that_keeps_to_itself():
    every = [param.values[0] for param in cases()]

    async def ask(target):
        async with AsyncClient(target) as client:
            return await asyncio.gather(*(call(client, case) for case in every))

    options = "--ray", "local", "--workers", 2, "--threads", 1, "--precision", "float32", "--cache-mb", 16
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(TINY, *options, env={"RAY_TMPDIR": folder}) as server,
    ):
        for case, result in zip(every, asyncio.run(ask(server.target)), strict=True):
            check(result.to_json(), case)

        front = psutil.Process(server.process.pid)
        started = front.children(recursive=True)
        assert len(actors(front)) == 2
        hosts = {one.laddr.ip for process in [front, *started] for one in process.net_connections()}
        assert {host.removeprefix("::ffff:") for host in hosts} == {"127.0.0.1"}
        # This is the process that would query the clouds' metadata services.
        assert not [one for one in front.children() if "dashboard/dashboard.py" in " ".join(one.cmdline())]

        server.process.terminate()
        assert server.process.wait(60) == 0
        until(lambda: all(map(is_gone, started)))
        assert not server.process.stdout.read() and "Traceback" not in server.log()


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    """A server with a worker on each of two nodes."""
    folder = tmp_path_factory.mktemp("engine")
    model = shutil.copytree(TINY, folder / "model")
    with Nodes({"FAKE_ENGINE": str(folder), "FAKE_PLANS_AHEAD": "1", **IMPATIENT}) as nodes:
        head, other = nodes.add(), nodes.add()
        options = "--engine", "tests.fake_engine", "--ray", nodes.address, "--cache-mb", 16
        with Server(model, *options, env=nodes.env) as server, server.client(retry=False) as client:
            yield SimpleNamespace(**locals(), fake=Fake(folder, None))


def test_each_node_gets_a_worker(two):
    assert two.client.info().workers == 2
    assert len(actors(two.head)) == len(actors(two.other)) == 1


def test_killing_a_node_during_a_stream_loses_and_doubles_nothing(two):
    expected = answers(two.client, STATES)
    restarts = two.server.metric("worker_restarts_total")
    two.fake.hold()
    items = two.client.decide_stream(STATES, QUESTIONS)
    with ThreadPoolExecutor(1) as thread:
        seen = thread.submit(list, items)
        until(
            lambda: two.server.metric("queued_tokens") > 2000
        )  # more than one worker gets while another idles
        kill(two.other)
        two.fake.release()
    assert [(item.id, item.unwrap().answers) for item in seen.result()] == list(
        zip(STATES, expected, strict=True)
    )
    assert two.server.metric("worker_restarts_total") == restarts + 1
    assert two.server.metric("workers_ready") == 1

    two.other = two.nodes.add()
    until(lambda: two.server.metric("workers_ready") == 2)
    assert len(actors(two.other)) == 1 and answers(two.client, STATES) == expected


def test_an_idle_actor_that_dies_is_replaced(two):
    restarts = two.server.metric("worker_restarts_total")
    actors(two.head)[0].kill()
    until(lambda: two.server.metric("worker_restarts_total") == restarts + 1)
    until(lambda: two.server.metric("workers_ready") == 2)


def test_an_input_that_breaks_the_engine_fails_alone(two):
    first, error, last = answers(two.client, ["a", "RAISE", "b"])
    assert isinstance(error, InternalError) and "failed with RuntimeError" in error.message
    assert [first, last] == answers(two.client, ["a", "b"])
    until(lambda: two.server.metric("workers_ready") == 2)


def test_a_reload_fits_in_a_full_cluster(two):
    before, old = two.client.info().fingerprint, actors(two.head) + actors(two.other)
    configure(two.model, max_length=2000)  # which the workers must know of
    assert two.server.reload() and two.client.decide("x", QUESTIONS).fingerprint != before
    assert actors(two.head) + actors(two.other) == old


def test_a_node_never_serves_other_files_under_the_old_fingerprint(two):
    before = two.client.info().fingerprint
    weights = two.model / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-2] + b"\1\1")
    actors(two.head)[0].kill()
    until(lambda: two.client.info().fingerprint != before)
    assert (
        "differ from those that the front opened" in two.server.events("cannot replace a worker")[-1]["cause"]
    )


def test_a_worker_takes_the_free_cpus_and_a_thread_for_each_core_among_them(tmp_path):
    """The node counts four CPUs for each core, as if they were hyperthreads, and half of them are taken."""
    cores = core_count()
    with Nodes({"FAKE_ENGINE": str(tmp_path)}) as nodes:
        nodes.add(num_cpus=4 * cores)
        options = TINY, "--engine", "tests.fake_engine", "--ray", nodes.address, "--cache-mb", 16
        with Server(*options, "--workers", 1, "--threads", 2 * cores, env=nodes.env):
            assert int((tmp_path / "threads").read_text()) == 2 * cores
            with Server(*options, env=nodes.env):
                assert int((tmp_path / "threads").read_text()) == max(cores // 2, 1)


@pytest.mark.parametrize(
    ("address", "message"),
    [("127.0.0.1:{}", "no Ray cluster answers at"), ("ray://127.0.0.1:{}", "HOST:PORT, auto or local")],
)
def test_a_wrong_address_gives_one_line(address, message):
    assert message in refusal(TINY, "--ray", address.format(free_port()))


@pytest.mark.parametrize(
    ("nodes", "options", "plan"),
    [
        ([(0, 0), (16, 0), (8, 0)], ("auto", None, None), (2, 8, False)),
        ([(16, 0), (8, 0)], ("auto", None, 4), (6, 4, False)),
        ([(16, 0), (8, 0)], ("auto", 4, None), (4, 5, False)),
        ([(4, 0), (32, 4), (16, 1)], ("auto", None, None), (5, 8, True)),
        ([(4, 0), (32, 4)], ("cpu", None, None), (2, 16, False)),
    ],
)
def test_the_usual_division_of_a_cluster(nodes, options, plan):
    assert divide(nodes, *options) == plan


def test_a_cluster_whose_gpus_are_all_taken_is_not_served_on_its_cpus(monkeypatch):
    monkeypatch.setattr(cluster.state, "total_resources_per_node", lambda: {"a": {"CPU": 8, "GPU": 1}})
    monkeypatch.setattr(cluster.state, "available_resources_per_node", lambda: {"a": {"CPU": 4}})
    with pytest.raises(LoadError, match=r"room for 0 of 1 workers.* 4 free CPUs and a GPU"):
        cluster._divide_what_is_free.__wrapped__(Settings())


@given(
    st.lists(st.tuples(st.integers(0, 12), st.integers(0, 2)), min_size=1, max_size=4),
    st.sampled_from(["auto", "cpu", "cuda"]),
    st.none() | st.integers(1, 6),
    st.none() | st.integers(1, 6),
)
def test_a_division_fits_or_is_refused(nodes, device, workers, threads):
    try:
        count, each, on_gpu = divide(nodes, device, workers, threads)
    except LoadError as error:
        assert "room for" in str(error)
        return
    assert (count, each) == (workers or count, threads or each)
    for cores, gpus in nodes:
        while cores >= each and gpus >= on_gpu:
            count, cores, gpus = count - 1, cores - each, gpus - on_gpu
    assert count <= 0
