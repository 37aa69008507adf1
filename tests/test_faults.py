"""Faults of workers, on real processes. Each test checks the caller, the counters and the next call."""

import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from juece import DeadlineExceededError, InternalError, Noul, ResourceExhaustedError, UnavailableError
from tests.servers import TINY, Server, until

QUESTIONS = {"q": Noul("?")}


@pytest.fixture
def threads():
    with ThreadPoolExecutor(16) as threads:
        yield threads


def answers(client, states):
    return [item.error or item.result.answers for item in client.decide_stream(states, QUESTIONS)]


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_a_worker_that_dies_or_hangs_is_replaced_and_its_work_redone(fake, threads, how):
    server = fake.serve("--step-timeout", 2)
    (worker,) = server.workers()
    with server.client(retry=False) as client:
        fake.hold()
        call = threads.submit(client.decide, "x", QUESTIONS)
        fake.until_held()
        worker.send_signal(how)
        fake.release()
        assert call.result().answers == client.decide("x", QUESTIONS).answers
    assert server.metric("worker_restarts_total") == 1
    assert is_gone(worker) and len(server.workers()) == 1


def test_an_idle_worker_that_dies_is_replaced(fake):
    server = fake.serve("--workers", 2)
    server.workers()[0].kill()
    until(lambda: server.metric("worker_restarts_total") == 1)
    with server.client(retry=False) as client:
        assert client.decide("x", QUESTIONS).answers
    until(lambda: server.metric("workers_ready") == 2)


@pytest.mark.parametrize(("poison", "workers", "ahead"), [("CRASH", 1, 0), ("RAISE", 2, 1), ("HANG", 1, 0)])
def test_an_input_that_kills_workers_fails_alone(fake, poison, workers, ahead):
    timeout = 1.5 if poison == "HANG" else 30
    server = fake.serve("--workers", workers, "--step-timeout", timeout, env={"FAKE_PLANS_AHEAD": str(ahead)})
    states = [str(number) for number in range(60)]
    with server.client(retry=False) as client:
        got = answers(client, [*states[:5], poison, *states[5:]])
        error = got.pop(5)
        assert isinstance(error, InternalError) and "this input stops the engine" in error.message
        assert got == answers(client, states)
    assert server.metric("worker_restarts_total") == 3


def test_a_slow_worker_gets_smaller_steps_and_its_input_is_not_blamed(fake):
    server = fake.serve("--step-timeout", 2, env={"FAKE_SECONDS_A_TOKEN": "0.01"})
    with server.client(retry=False) as client:
        assert client.decide("7" * 220, QUESTIONS).answers
    assert server.metric("worker_restarts_total") >= 1


@pytest.mark.parametrize("ahead", ["0", "1"])
def test_running_out_of_memory_splits_the_batch(fake, ahead):
    server = fake.serve(env={"FAKE_PLANS_AHEAD": ahead})
    states = [f"{number} " * 20 for number in range(30)]
    with server.client(retry=False) as client:
        expected = answers(client, states)
        (fake.folder / "max_tokens").write_text("70")
        got = answers(client, [*states, "HUGE"])
    error = got.pop()
    assert got == expected
    assert isinstance(error, ResourceExhaustedError) and error.retry_after is None
    assert server.metric("out_of_memory_total") >= 3 and server.metric("worker_restarts_total") == 0


def test_no_worker_outlives_the_front_even_if_it_hangs(fake):
    server = fake.serve("--workers", 2)
    workers = server.workers()
    workers[0].suspend()
    server.process.kill()
    until(lambda: all(map(is_gone, workers)), 10)


def test_a_worker_ignores_the_groups_signals_from_its_first_moment(fake):
    server = fake.serve()
    (old,) = server.workers()
    old.kill()
    (new,) = until(lambda: [worker for worker in server.workers() if worker != old])

    def signal_until_ready():
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            new.send_signal(number)
        return server.metric("workers_ready")

    until(signal_until_ready)
    assert server.workers() == [new] and not server.events("cannot replace a worker")


def test_calls_fail_while_no_worker_can_start_and_work_again_after(fake):
    server = fake.serve()
    (fake.folder / "broken").touch()
    server.workers()[0].kill()
    until(lambda: server.events("cannot replace a worker"))
    with server.client(retry=False) as client, pytest.raises(UnavailableError):
        client.decide("x", QUESTIONS)
    (fake.folder / "broken").unlink()
    with server.client(timeout=60) as client:
        assert client.decide("x", QUESTIONS).answers


def test_overload_refuses_with_pushback_and_the_sdk_waits_it_out(fake, threads):
    server = fake.serve("--queue-tokens", 100)
    with server.client() as patient, server.client(retry=False) as hasty:
        fake.hold()
        calls = [threads.submit(patient.decide, f"{number} " * 30, QUESTIONS) for number in range(8)]
        stream = threads.submit(answers, hasty, map(str, range(100)))
        until(lambda: server.metric("calls_total", code="RESOURCE_EXHAUSTED") >= 5)
        with pytest.raises(ResourceExhaustedError) as caught:
            hasty.decide("x", QUESTIONS)
        assert caught.value.retry_after > 0
        assert server.metric("queued_tokens") < 400
        fake.release()
        assert all(call.result().answers for call in calls)
        assert all(isinstance(answer, dict) for answer in stream.result())
    assert server.metric("queued_tokens") == 0


def test_a_call_that_would_expire_behind_less_than_one_step_is_refused(fake, threads):
    server = fake.serve(env={"FAKE_SECONDS_A_TOKEN": "0.03"})
    with server.client(retry=False) as client:
        client.decide("shows the worker's speed", QUESTIONS)
        fake.hold()
        first = threads.submit(client.decide, "first", QUESTIONS)
        fake.until_held()
        with pytest.raises(ResourceExhaustedError):
            client.decide("hasty", QUESTIONS, timeout=1)
        fake.release()
        assert first.result().answers


def test_work_whose_caller_left_is_never_computed(fake, threads):
    server = fake.serve()
    with server.client(retry=False) as client:
        fake.hold()
        first = threads.submit(client.decide, "first", QUESTIONS)
        fake.until_held()
        with pytest.raises(DeadlineExceededError):
            client.decide("expired", QUESTIONS, timeout=0.5)
        with server.client(retry=False) as leaving:
            before = until(lambda: server.metric("calls_total") == 1 and server.metric("queued_tokens"))
            threads.submit(leaving.decide, "cancelled", QUESTIONS)
            threads.submit(answers, leaving, ["streamed"])
            until(lambda: server.metric("queued_tokens", lane="short") > before)
            until(lambda: server.metric("queued_tokens", lane="stream"))
        until(lambda: server.metric("calls_total", code="CANCELLED") == 3)
        fake.release()
        first.result()
        client.decide("last", QUESTIONS)
    assert [prompt.split("\n")[2] for prompt in fake.prompts()] == ["first", "last"]


def test_a_short_call_passes_a_stream_and_a_long_document(fake, threads):
    server = fake.serve()
    with server.client() as client:
        fake.hold()
        waiting = [threads.submit(client.decide, "7" * 9000, QUESTIONS)]
        fake.until_held()
        waiting.append(threads.submit(answers, client, map(str, range(100))))
        until(lambda: server.metric("queued_tokens", lane="stream"))
        waiting.append(threads.submit(client.decide, "short", QUESTIONS))
        until(lambda: server.metric("queued_tokens", lane="short"))
        fake.release()
        assert all(call.result() for call in waiting)
    assert "short" in fake.prompts()[0]


def test_one_huge_request_shuts_nobody_out(fake, threads):
    server, huge = fake.serve(), {str(number): Noul(f"{number}:" + "7" * 9000) for number in range(2)}
    with server.client(retry=False) as client:
        fake.hold()
        waiting = [threads.submit(client.decide, "x", huge)]
        waiting.append(threads.submit(answers, client, ["7" * 9000, "8" * 9000]))
        until(lambda: server.metric("queued_tokens") > 36_000)
        waiting.append(threads.submit(client.decide, "9" * 2000, QUESTIONS))
        until(lambda: server.metric("queued_tokens") > 38_000 or waiting[-1].done())
        fake.release()
        assert all(call.result() for call in waiting)


def test_a_huge_call_and_a_stream_of_huge_items_leave_others_their_turns(fake, threads):
    """Alone, either would take a minute. The deadlines are in the queue's estimate too."""
    server = fake.serve(env={"FAKE_SECONDS_A_TOKEN": "0.0005"})
    huge = {str(number): Noul(f"{number}:" + "7" * 9000) for number in range(13)}
    with server.client(retry=False) as hog, server.client(retry=False) as client:
        waiting = [
            threads.submit(hog.decide, "x", huge),
            threads.submit(list, hog.decide_stream(list("abcd"), huge)),
        ]
        until(lambda: min(server.metric("queued_tokens", lane=lane) for lane in ("long", "stream")) > 100_000)
        assert client.decide("9" * 600, QUESTIONS, timeout=20).answers
        assert all(isinstance(answer, dict) for answer in answers(client, ["a", "b", "c"]))
        assert not any(call.done() for call in waiting)


def test_a_call_on_a_cached_document_is_not_refused_as_long(fake, threads):
    server, document = fake.serve("--queue-tokens", 1000), "8" * 9000
    with server.client(retry=False) as client:
        client.decide(document, QUESTIONS)
        fake.hold()
        waiting = [threads.submit(client.decide, "7" * 9000, QUESTIONS)]
        fake.until_held()
        with pytest.raises(ResourceExhaustedError):
            client.decide("6" * 600, QUESTIONS)
        waiting.append(threads.submit(client.decide, document, {"q": Noul("!")}))
        until(lambda: server.metric("queued_tokens", lane="short") or waiting[-1].done())
        fake.release()
        assert all(call.result() for call in waiting)


def test_an_extraction_of_equal_windows_or_items_runs_the_span_head_once_for_them(fake):
    """Run for each, it would take several times the timeout."""
    server, types = fake.serve("--step-timeout", 5), {"place": ""}
    with server.client(retry=False) as client:
        client.extract("-" * 70_000, types)
        assert not any(item.error for item in client.extract_stream(["雨" * 380] * 500, types))
    assert server.metric("worker_restarts_total") == 0


def test_work_goes_to_the_worker_with_its_prefix_and_a_stream_to_both(fake):
    server = fake.serve("--workers", 2, env={"FAKE_SECONDS_A_TOKEN": "0.00005"})
    with server.client() as client:
        documents = [f"{number}雨" * 100 for number in range(4)]
        answers(client, documents)
        assert all(client.decide(text, {"q": Noul("!")}).usage.computed_tokens < 50 for text in documents)
        before = [worker.io_counters().write_count for worker in server.workers()]  # one for each prompt
        answers(client, map(str, range(1000)))
    spent = [one.io_counters().write_count - at for one, at in zip(server.workers(), before, strict=True)]
    assert min(spent) > max(spent) / 4


def test_a_real_engine_gives_the_same_answers_after_its_worker_is_killed():
    states = [f"第 {number} 条" * 10 for number in range(200)]
    with Server(TINY, "--precision", "float32", "--threads", 1) as server, server.client() as client:
        got = []
        for item in client.decide_stream(states, QUESTIONS):
            if not got:
                server.workers()[0].kill()
            got.append(item.result.answers["q"].noul)
        assert got == pytest.approx([answer["q"].noul for answer in answers(client, states)], abs=2e-4)
        assert server.metric("worker_restarts_total") == 1


def test_a_replacement_may_take_smaller_steps_but_not_another_precision(fake):
    server = fake.serve("--engine", "tests.cluster.varying_engine")
    with server.client(retry=False) as client:
        expected = answers(client, ["7" * 200])
        (fake.folder / "machine").write_text('["float32", 16]')
        server.workers()[0].kill()
        until(lambda: server.metric("worker_restarts_total"))
        assert answers(client, ["7" * 200]) == expected and server.metric("worker_restarts_total") == 1

        (fake.folder / "machine").write_text('["bfloat16", 16]')
        server.workers()[0].kill()
        (event, *_) = until(lambda: server.events("cannot replace a worker"))
        assert "one worker chose bfloat16 and another float32" in event["cause"]
        with pytest.raises(UnavailableError):
            client.decide("x", QUESTIONS)
