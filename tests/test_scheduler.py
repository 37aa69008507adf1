"""Sharing, eviction and fairness, on an engine whose logits are a hash of the whole prompt."""

import asyncio
import functools
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from juece_server.engines.interface import Capacity, Plan
from juece_server.engines.loading import Description
from juece_server.model.reads import Read, SpanLayout, Whole, distinct_tokens
from juece_server.scheduling import scheduler
from juece_server.scheduling.job import Job, Lane, Party, Turn
from juece_server.scheduling.scheduler import Scheduler
from tests.fake_engine import FakeEngine, logits_of

ROOMY = Capacity(token_bytes=1, state_bytes=10, step_tokens=64)


def in_loop(test):
    """Jobs hold futures."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        async def call():
            with patch.object(scheduler, "DELIVERED_AT_ONCE", 10_000):  # the loop gets no turn
                test(*args, **kwargs)

        asyncio.run(call())

    return run


class Rig:
    """The models "" and "adapter" share an engine, and "other" has its own."""

    def __init__(self, capacity=ROOMY, budget=10_000, other=ROOMY):
        self.scheduler, self.engine = Scheduler(budget), FakeEngine(capacity)
        self.engines = {"": self.engine, "adapter": self.engine, "other": FakeEngine(other)}
        self.owners = {}
        for model, engine in self.engines.items():
            self.scheduler.host(
                model, Description("fake", "cpu", "", (), engine.capacity, 0, str(id(engine)))
            )
            self.scheduler.models[model].engine.pace.full = engine.capacity.step_tokens

    def add(self, *prompts, mark=0, streamed=False, turn=None, spans=None, uncut=False, **party):
        whole = [tuple(prompt) for prompt in prompts]
        reads = [Read((one[:mark], one[mark:]) if 0 < mark < len(one) else (one,)) for one in whole]
        reads = [read._replace(spans=spans, whole=Whole("mean") if uncut else None) for read in reads]
        job = Job(reads, distinct_tokens(reads), Party(**party), streamed, turn)
        self.scheduler.add(job)
        return job

    def cancel(self, job):
        job.done.cancel()
        self.scheduler.remove(job)

    def step(self):
        if step := self.scheduler.next_step():
            model, plan, readouts, _ = step.order
            for other in set(self.engines.values()) - {self.engines[model]}:
                other.run(Plan((), plan.free))
            logits = self.engines[model].run(plan)().logits
            for segment in plan.segments:  # a state serves only the model that made it
                assert self.owners.get(segment.parent, model) == model
                self.owners[segment.handle] = model
            reply = [[spans] if spans else [model, *logits[handle].tolist()] for handle, spans in readouts]
            self.scheduler.finish(step, reply, seconds=step.work / 1000)
            for job in step.jobs:
                if job.done.done():
                    self.scheduler.remove(job)
            for model, engine in self.engines.items():
                tally = self.scheduler.models[model].engine
                assert (tally.snapshots, tally.tokens) == (len(engine.kept), engine.tokens())
        return step

    def run(self):
        for _ in range(5000):
            if not self.step():
                return
        raise AssertionError("no progress")

    def nodes(self):
        stack = [child for root in self.scheduler.tree.roots.values() for child in root.children.values()]
        while stack:
            yield (node := stack.pop())
            stack += node.children.values()


def is_right(job):
    expected = [
        [read.spans] if read.spans else [job.party.model, *logits_of(sum(read.pieces, ())).tolist()]
        for read in job.reads
    ]
    return job.done.result() == expected


def layout(units, types=1):
    return SpanLayout(((0, 1),) * types, tuple(range(units + 1)), (False,) * units, tuple(range(units)))


# Runs from a tiny alphabet: duplicates, prefixes of one another and branches one token apart are all common.
runs = st.lists(st.tuples(st.integers(0, 2), st.sampled_from([1, 1, 5, 9])), min_size=1, max_size=5)
prompts = runs.map(lambda pairs: [token for token, count in pairs for _ in range(count)])
jobs = st.tuples(
    st.lists(prompts, min_size=1, max_size=4),
    st.integers(0, 12),
    st.tuples(st.sampled_from("ab"), st.sampled_from(["", "", "adapter", "other"])),
    st.sampled_from([None, None, 0, 1]),
    st.sampled_from([None, None, layout(2), layout(30)]),
)
capacities = st.builds(
    Capacity,
    token_bytes=st.just(1),
    state_bytes=st.sampled_from([0, 20]),
    max_states=st.sampled_from([3, 100]),
    max_tokens=st.sampled_from([45, 10_000]),
    step_tokens=st.sampled_from([1, 3, 16, 100]),
    step_segments=st.sampled_from([1, 3, 100]),
)


@settings(max_examples=400)
@given(
    capacities,
    capacities,
    st.sampled_from([0, 60, 10_000]),
    st.lists(jobs | st.just("step") | st.integers(0, 9), max_size=30),
    st.sampled_from([False, False, True]),
)
@in_loop
def test_any_history_gives_each_prompt_its_own_answer(capacity, other, budget, events, uncut):
    rig, added, streams = Rig(capacity, budget, other), [], {0: Turn(), 1: Turn()}
    for event in events:
        if event == "step":
            rig.step()
        elif isinstance(event, tuple):
            own, mark, (scope, model), stream, spans = event
            kind = {
                "streamed": stream is not None,
                "turn": streams.get(stream),
                "spans": spans,
                "uncut": uncut,
            }
            added.append(
                rig.add(*own, mark=0 if uncut else mark, scope=scope, team=scope, model=model, **kind)
            )
        elif added:
            rig.cancel(added[event % len(added)])
    added.append(rig.add([7], uncut=uncut))  # a last step frees what cancelled jobs left
    rig.run()
    assert all(job.done.cancelled() or is_right(job) for job in added)
    assert rig.scheduler.cache.bytes <= budget
    assert not rig.scheduler.jobs and not any(rig.scheduler.backlog.values())
    assert all((node.snapshot or node.children) and not node.waiting for node in rig.nodes())
    assert all(root.children for root in rig.scheduler.tree.roots.values())


@given(
    st.lists(st.lists(prompts, min_size=1, max_size=4), min_size=1, max_size=5), st.sampled_from([1, 7, 500])
)
@in_loop
def test_each_distinct_token_is_computed_once(callers, step_tokens):
    rig = Rig(Capacity(1, 10, step_tokens=step_tokens))
    added = [rig.add(*own) for own in callers]
    rig.run()
    everything = [prompt for own in callers for prompt in own]
    prefixes = {tuple(prompt[:end]) for prompt in everything for end in range(1, len(prompt) + 1)}
    assert sum(job.computed for job in added) == len(prefixes)


@given(st.lists(prompts, min_size=1, max_size=8))
def test_distinct_tokens_counts_the_prefixes(many):
    prefixes = {tuple(prompt[:end]) for prompt in many for end in range(1, len(prompt) + 1)}
    assert distinct_tokens([Read(((5, 5), tuple(prompt))) for prompt in many]) == 2 + len(prefixes)


@in_loop
def test_a_marked_state_serves_later_calls_of_its_scope_only():
    rig, state = Rig(), list(range(200))
    costs = []
    for question, scope in ((1, "a"), (2, "a"), (3, "b")):
        job = rig.add([*state, question, 0], mark=200, scope=scope)
        rig.run()
        costs.append(job.computed)
    assert costs == [202, 2, 202]
    assert len(rig.engine.kept) == 2  # nothing is left of the steps that the long read took


@in_loop
def test_a_state_larger_than_the_cache_is_still_computed_once_for_its_questions():
    rig, state = Rig(budget=50), list(range(300))
    job = rig.add(*([*state, *[question] * 100] for question in range(3)), mark=300)
    rig.run()
    assert (job.computed, rig.scheduler.cache.bytes) == (600, 0)


@pytest.mark.parametrize("questions", [1, 3])
@in_loop
def test_a_stream_does_not_flush_the_cache(questions):
    rig, document = Rig(budget=400), list(range(1000, 1100))
    rig.add([*document, 1], mark=100)
    for number in range(200):
        rig.add(*([number] * 30 + [question] for question in range(questions)), mark=20, streamed=True)
    rig.run()
    again = rig.add([*document, 2], mark=100)
    rig.run()
    assert again.computed == 1


@in_loop
def test_a_head_that_a_stream_shares_stays_in_a_full_cache():
    rig, costs = Rig(budget=400), []
    for number in range(20):
        rig.add([number] * 51, mark=50)
    for number in range(10):
        rig.run()
        costs.append(rig.add([*range(100, 150), number], mark=50, streamed=True))
    rig.run()
    assert [job.computed for job in costs] == [51] + [1] * 9


@pytest.mark.parametrize("streamed", [False, True])
@in_loop
def test_a_short_call_goes_next_and_steps_shrink(streamed):
    rig = Rig()
    rig.add(range(5000), streamed=streamed)
    assert rig.step().work == 64
    short = rig.add([9000] * 10)
    assert rig.step().jobs == [short]
    assert rig.step().work == 10


@pytest.mark.parametrize("strikes", [0, 1])
@in_loop
def test_a_flood_of_short_calls_starves_nobody(strikes):
    rig = Rig()
    others = [rig.add(range(100)), rig.add(range(100, 200), streamed=True)]
    others[1].strikes = strikes
    for number in range(1000, 1200):
        rig.add([number] * 60)
    for _ in range(60):
        rig.step()
    assert all(map(is_right, others))


either_network = pytest.mark.parametrize("uncut", [False, True])


def steps_until(rig, job):
    return next(count for count in range(1, 5000) if rig.step() and job.done.done())


@either_network
@in_loop
def test_equal_reads_are_computed_and_paid_for_once(uncut):
    rig = Rig()
    items = [rig.add(range(30), spans=layout(20), streamed=True, uncut=uncut) for _ in range(500)]
    items.append(rig.add(*[range(30)] * 500, spans=layout(20), streamed=True, uncut=uncut))
    assert [job.cost for job in items] == [51] + [1] * 500
    step = rig.step()
    assert (len(step.order.readouts), step.work) == (1, 51) and all(map(is_right, items))


@either_network
@pytest.mark.parametrize("differ_in", ["a last token", "the types"])
@in_loop
def test_the_span_head_is_charged_to_its_step(uncut, differ_in):
    rig = Rig()
    last, types = (
        (lambda n: n, lambda n: 1) if differ_in == "a last token" else (lambda n: 0, lambda n: n + 1)
    )
    items = [rig.add([7, last(n)], spans=layout(30, types(n)), streamed=True, uncut=uncut) for n in range(20)]
    while step := rig.step():
        assert len(step.order.readouts) <= 2
    assert all(map(is_right, items))


@either_network
@pytest.mark.parametrize("budget", [0, 10_000])
@pytest.mark.parametrize("streamed", [False, True])
@in_loop
def test_callers_in_a_lane_take_turns(streamed, budget, uncut):
    rig, hog, other = Rig(budget=budget), Turn(), Turn()
    windows = [[number] * 60 for number in range(200)] if uncut else [range(10_000, 20_000)]
    for own in (windows[:100], windows[100:]) if streamed and uncut else [windows]:
        rig.add(*own, streamed=streamed, turn=hog, uncut=uncut)
    rig.step()
    small = rig.add(
        *([number] * 60 for number in (500, 501, 502)), streamed=streamed, turn=other, uncut=uncut
    )
    assert small in rig.step().jobs
    assert steps_until(rig, small) <= 4 and is_right(small) and small.computed == 180


@pytest.mark.parametrize(("budget", "most"), [(10_000, 1), (900, 1.3), (0, 1.3)])
@in_loop
def test_turns_waste_little_when_the_cache_cannot_hold_every_prompt(budget, most):
    rig = Rig(budget=budget)
    calls = [rig.add([number] * 640) for number in range(10)]
    rig.run()
    assert all(map(is_right, calls)) and sum(job.computed for job in calls) <= most * 6400


@in_loop
def test_a_read_that_cannot_be_cut_gets_its_turn_in_a_flood_of_short_calls():
    rig = Rig()
    long = rig.add([1] * 200, uncut=True)
    for number in range(1000, 1200):
        rig.add([number] * 30, uncut=True)
    assert steps_until(rig, long) == 2


@in_loop
def test_short_calls_whose_span_head_overfills_a_step_starve_nobody():
    rig = Rig()
    long = rig.add(range(70))
    for number in range(1000, 1200):
        rig.add([number], spans=layout(50))
    assert steps_until(rig, long) <= 18


@in_loop
def test_a_call_is_short_on_a_kept_document_but_not_on_one_that_waits():
    rig, document = Rig(), list(range(300))
    lanes = [rig.scheduler.jobs[rig.add([*document, question], mark=300)] for question in (1, 2)]
    rig.run()
    assert [*lanes, rig.scheduler.jobs[rig.add([*document, 3], mark=300)]] == [
        Lane.LONG,
        Lane.LONG,
        Lane.SHORT,
    ]


def test_a_crowd_of_equal_reads_is_answered_over_many_turns_of_the_loop():
    async def main():
        rig = Rig()
        items = [rig.add(range(30), streamed=True) for _ in range(500)]
        rig.step()
        assert 0 < sum(job.done.done() for job in items) < 50
        await asyncio.wait_for(items[-1].done, 10)
        assert all(map(is_right, items))

    asyncio.run(main())


def flood(rig, count=400, **party):
    start = 1000 + 1000 * len(rig.scheduler.jobs)
    return [rig.add([number] * 16, **party) for number in range(start, start + count)]


@pytest.mark.parametrize("model", ["", "adapter", "other"])
@in_loop
def test_a_teams_short_call_takes_the_next_step_whatever_another_has_queued(model):
    rig = Rig()
    flood(rig, team="big")
    rig.add(range(5000), streamed=True, team="big")
    for number in range(20):
        for _ in range(1 + number % 3):
            rig.step()
        call = rig.add([number] * 10, team="small", model=model)
        assert steps_until(rig, call) <= 1 + (number % 3 == 0) and is_right(call)


@in_loop
def test_a_floods_steps_shrink_once_it_has_held_up_another_team():
    rig = Rig()
    flood(rig, team="big")
    assert rig.step().work == 64
    steps_until(rig, rig.add([1] * 10, team="small"))
    assert rig.step().work == 10


@given(
    st.lists(
        st.tuples(st.sampled_from([1, 2, 5]), st.booleans(), st.sampled_from(["", "other"])),
        min_size=2,
        max_size=4,
    )
)
@settings(max_examples=15)
@in_loop
def test_busy_teams_get_their_shares(teams):
    rig = Rig()
    floods = [
        flood(rig, 200, team=str(number), share=share, streamed=streamed, model=model)
        for number, (share, streamed, model) in enumerate(teams)
    ]
    for _ in range(50):
        rig.step()
    used = [sum(job.computed for job in own) / share for own, (share, *_) in zip(floods, teams, strict=True)]
    assert max(used) - min(used) <= 2 * ROOMY.step_tokens


@in_loop
def test_small_callers_of_many_teams_share_a_step():
    rig = Rig()
    calls = [rig.add([number] * 8, team=str(number), scope=str(number)) for number in range(8)]
    assert rig.step().jobs == calls


@in_loop
def test_a_flood_for_one_model_does_not_hold_up_another():
    rig = Rig()
    flood(rig)
    rig.step()
    assert steps_until(rig, rig.add([1] * 10, model="other")) == 1


@in_loop
def test_models_share_one_budget_and_a_removed_one_gives_its_part_back():
    rig = Rig(budget=250)
    for model in ("", "other", "adapter"):
        rig.add([*range(100), 1], mark=100, model=model)
        rig.run()
    assert [node.snapshot.model.key for node in rig.scheduler.cache.kept] == ["other", "adapter"]
    rig.scheduler.forget("other")
    assert rig.scheduler.cache.bytes == 110 and len(rig.scheduler.tree.roots) == 1
