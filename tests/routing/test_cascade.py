import asyncio
import itertools
import queue
import threading
from dataclasses import replace

import pytest

from juece import AsyncClient, Client, InvalidArgumentError, Item, Noul, UnavailableError
from juece.routing import AsyncCascade, Cascade, Confident, Stage
from tests.languages.programs import EMOJI, TYPES
from tests.servers import free_port, until

QUESTIONS = {"q": Noul("Yes?")}
STATES = [f"item {number}" for number in range(40)]
PICKY, EASY = Confident("q", 0.5), Confident("q", 0)


def test_only_unsure_items_reach_the_second_server(hashed_client, fake):
    sure = [PICKY(hashed_client.decide(state, QUESTIONS)).route == "accept" for state in STATES]
    assert 5 < sum(sure) < 35
    with fake.serve().client() as second:
        cascade = Cascade(Stage(hashed_client, PICKY), Stage(second, EASY))
        streamed = list(cascade.decide_stream(STATES, QUESTIONS))
        assert len(fake.prompts()) == sure.count(False)
        assert [(one.id, one.stage) for one in streamed] == [(str(i), int(not s)) for i, s in enumerate(sure)]
        assert [one.outcome for one in streamed] == [cascade.decide(s, QUESTIONS).outcome for s in STATES]
        assert {one.outcome.route for one in streamed} == {"accept"}


def test_an_item_keeps_its_id_and_questions_and_fails_alone(hashed_client):
    cascade = Cascade(Stage(hashed_client, Confident("q", 1)), Stage(hashed_client, EASY))
    own = {"q": Noul("Another?")}
    good, bad = cascade.decide_stream([Item("x", "text", questions=own), "NAN"], QUESTIONS)
    assert (good.id, good.stage, good.result.answers) == ("x", 1, hashed_client.decide("text", own).answers)
    assert (bad.outcome.route, bad.outcome.rule, bad.stage, bad.result) == ("review", "error", 1, None)


def test_an_item_keeps_its_types_at_a_later_stage(client):
    cascade = Cascade(Stage(client, Confident("q", 1)), Stage(client, EASY))
    (routed,) = cascade.decide_stream([Item("x", EMOJI, types=TYPES)], QUESTIONS)
    expected = [entity.text for entity in client.extract(EMOJI, TYPES).entities]
    assert routed.stage == 1 and [entity.text for entity in routed.result.entities] == expected != []


def test_a_server_that_is_down_accepts_nothing(hashed_client):
    with Client(f"127.0.0.1:{free_port()}", timeout=0.3) as down:
        unsure, absent = Stage(hashed_client, Confident("q", 1)), Stage(down, EASY)
        (routed,) = Cascade(unsure, absent).decide_stream(["text"], QUESTIONS)
        assert routed.outcome.route == "review" and isinstance(routed.outcome.error, UnavailableError)
        assert Cascade(absent, replace(unsure, policy=EASY)).decide("text", QUESTIONS).stage == 1
        with pytest.raises(UnavailableError):
            list(Cascade(absent, unsure).decide_stream(["text"], QUESTIONS))


def test_a_quiet_source_holds_nothing_back(hashed_client):
    source = queue.Queue()
    cascade = Cascade(Stage(hashed_client, PICKY), Stage(hashed_client, EASY))
    stream = cascade.decide_stream(iter(source.get, None), QUESTIONS)
    for number, state in enumerate(STATES[:8]):
        source.put(state)
        assert next(stream).id == str(number)
    source.put(None)
    assert list(stream) == []


def test_leaving_an_endless_stream_ends_its_threads(hashed_client):
    before = set(threading.enumerate())
    cascade = Cascade(Stage(hashed_client, PICKY), Stage(hashed_client, EASY))
    stream = cascade.decide_stream(map(str, itertools.count()), QUESTIONS)
    assert next(stream).id == "0"
    stream.close()
    until(
        lambda: not [t for t in set(threading.enumerate()) - before if "feed" in t.name or "Pool" in t.name]
    )


def test_the_async_form_gives_the_same(hashed, hashed_client):
    inputs = [*STATES, Item("x", "text", questions={"q": Noul("Another?")}), None]

    async def source():
        for value in inputs:
            yield value
        raise OSError("the disk is gone")

    async def run():
        async with AsyncClient(hashed.target) as client:
            cascade, streamed = AsyncCascade(Stage(client, PICKY), Stage(client, EASY)), []
            with pytest.raises(OSError, match="disk"):
                async for routed in cascade.decide_stream(source(), QUESTIONS):
                    streamed.append(routed)
            return streamed, [await cascade.decide(state, QUESTIONS) for state in STATES[:8]]

    def words(routes):
        return [(one.id, one.stage, one.outcome.rule, one.outcome.answer) for one in routes]

    streamed, single = asyncio.run(run())
    cascade = Cascade(Stage(hashed_client, PICKY), Stage(hashed_client, EASY))
    assert words(streamed) == words(cascade.decide_stream(inputs, QUESTIONS))
    assert words(single) == words(cascade.decide(state, QUESTIONS) for state in STATES[:8])
    assert {one.stage for one in single} == {0, 1}


def test_an_async_stream_waits_for_no_input_and_leaves_no_task(replica):
    async def quiet():
        for state in STATES:
            yield state
        await asyncio.Event().wait()

    async def run():
        async with AsyncClient(replica("small", "large").target) as client:
            cascade = AsyncCascade(Stage(client, PICKY), Stage(client, EASY, model="large"))
            for _ in range(30):  # some end just as a reply arrives, which must not outweigh the cancellation
                stream = cascade.decide_stream(quiet(), QUESTIONS)
                assert (await anext(stream)).result.model == "large"
                await stream.aclose()
            await asyncio.sleep(0)
            assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(run())


def test_each_form_refuses_the_others_clients():
    for cascade, client in (Cascade, AsyncClient()), (AsyncCascade, Client()):
        with pytest.raises(InvalidArgumentError, match="which needs"):
            cascade(Stage(client, EASY))
