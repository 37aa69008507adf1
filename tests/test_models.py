"""Several models on one server: their names, what they share, and replacing them."""

import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Event

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from juece import Choice, NotFoundError, Noul, PermissionDeniedError, UnavailableError
from juece_server import LoadError, Pipeline
from juece_server.engines.loading import check_unchanged
from juece_server.service.finding import Sharing, find
from juece_server.workers.source import Source
from tests.adapters import write_adapter
from tests.http.calling import BODY, connect, message
from tests.servers import TINY, TINY_GGUF, Server, until
from tests.test_lifecycle import configure, refusal

QUESTIONS = {"q": Noul("?")}
KEYS = ("key-of-a", "key-of-b")
NAMES = ("base", "one", "two", "gguf")


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapters")
    adapters = {name: write_adapter(folder / name, TINY, seed) for seed, name in enumerate(["one", "two"])}
    return {"base": TINY, **adapters, "gguf": TINY_GGUF / "tiny-F32.gguf"}


def precision(name):
    return "auto" if name == "gguf" else "float32"


@pytest.fixture(scope="module")
def many(sources, tmp_path_factory):
    """Real engines, with a cache so small that the models evict each other's states."""
    models = {name: {"source": str(path), "precision": precision(name)} for name, path in sources.items()}
    file = tmp_path_factory.mktemp("config") / "juece.yaml"
    teams = {name: {"key": key} for name, key in zip("ab", KEYS, strict=True)}
    file.write_text(json.dumps({"models": models, "default": "one", "aliases": ["old"], "teams": teams}))
    with Server(None, "--config", file, "--threads", 1, "--cache-mb", 1) as server:
        server.key = KEYS[0]
        yield server


@pytest.fixture(scope="module")
def alone(sources):
    with ExitStack() as stack:
        yield {
            name: stack.enter_context(Pipeline.from_pretrained(path, precision=precision(name), threads=1))
            for name, path in sources.items()
        }


@pytest.fixture(scope="module")
def clients(many):
    with many.client(api_key=KEYS[0]) as one, many.client(api_key=KEYS[1]) as other:
        yield one, other


calls = st.tuples(
    st.sampled_from(NAMES), st.integers(0, 1), st.sampled_from([1, 2, 60]), st.sampled_from("甲乙")
)


@settings(max_examples=12)
@given(st.lists(calls, min_size=4, max_size=16))
def test_each_model_answers_as_it_does_alone_whatever_is_interleaved(many, alone, clients, history):
    def ask(api, repeats, word, **named):
        return api.decide(
            "同一段开头。" * repeats, {"q": Noul(word), "r": Choice("?", {"a": word, "b": ""})}, **named
        )

    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(lambda call: ask(clients[call[1]], *call[2:], model=call[0]), history))
    for (name, _, *asked), result in zip(history, results, strict=True):
        expected = ask(alone[name], *asked)
        assert (result.model, result.fingerprint) == (name, expected.fingerprint)
        for question, answer in expected.answers.items():
            assert result.answers[question].probabilities == pytest.approx(answer.probabilities, abs=2e-4)
    assert many.metric("cache_bytes") <= 1 << 20


def test_the_models_differ_and_share_one_worker(many, clients):
    answers = {
        round(clients[0].decide("x", QUESTIONS, model=name).answers["q"].noul, 3) for name in NAMES[:3]
    }
    assert len(answers) == 3 and len(many.workers()) == 1


def test_a_cached_state_serves_only_its_own_model_and_key(clients):
    def is_cached(key, name):
        usage = clients[key].decide("只有这里用的一段话", QUESTIONS, model=name).usage
        return usage.computed_tokens < usage.input_tokens - 8

    found = [is_cached(*call) for call in [(0, "one"), (0, "one"), (0, "two"), (1, "one")]]
    assert found == [False, True, False, False]


def test_only_a_quantised_adapter_on_a_shared_base_has_its_own_fingerprint(sources):
    def fingerprints(*names):
        with Pipeline.from_pretrained(
            models={name: sources[name] for name in names}, precision="int8"
        ) as api:
            return api.info().models

    shared = fingerprints("base", "one")
    assert shared["base"] == fingerprints("base")["base"] and shared["one"] != fingerprints("one")["one"]


def test_a_loaded_adapter_keeps_its_form_under_another_name(sources):
    """In int8 the other form has another fingerprint, so a canary's thresholds would not hold."""
    old, new = (find(Source(sources[name])) for name in ("one", "two"))
    merged = Sharing([old]).setup(old)
    canary = Sharing([old, new], [merged.key]).setup(new)
    assert canary.base and not merged.base
    for served in ([new, old], [new], [old]):
        sharing = Sharing(served, [merged.key, canary.key])
        assert [sharing.setup(one) for one in served] == [canary if one is new else merged for one in served]


def test_every_call_can_name_a_model(clients):
    client, choice = clients[0], Choice("?", {"a": "", "b": ""})
    results = [
        client.info(model="base"),
        client.tournament("x", choice, model="base"),
        client.extract("北京", ["城市"], model="base"),
        client.fill_slots("x", {"intents": {"a": {}}}, model="base"),
        *(item.unwrap() for item in client.decide_stream(["x"], QUESTIONS, model="base")),
        *(item.unwrap() for item in client.tournament_stream(["x"], choice, model="base")),
        *(item.unwrap() for item in client.extract_stream(["x"], ["城市"], model="base")),
    ]
    assert [result.model for result in results] == ["base"] * 7
    assert {client.decide("x", QUESTIONS, model=name).model for name in ("", "old", "jev-latest")} == {"one"}
    assert list(client.info().models) == ["one", "base", "two", "gguf"]
    with pytest.raises(NotFoundError, match="'One'; the models are: one, base, two, gguf"):
        client.decide("x", QUESTIONS, model="One")


def test_http_names_models_too(many):
    with connect(many, headers={"authorization": f"Bearer {KEYS[0]}"}) as http:
        for name, served in {"two": "two", "jev-latest": "one", None: "one"}.items():
            assert http.post("/v1/systemone", json=BODY | {"model": name}).json()["model"] == served
        unknown = http.post("/v1/decide", json=BODY | {"model": "three"})
        assert unknown.status_code == 404 and "one, base, two, gguf" in message(unknown)
        assert http.post("/v1/systemone", json=BODY | {"model": 2}).status_code == 422
        batch = {"model": "two", "requests": [BODY, BODY | {"model": "base"}, BODY | {"model": "three"}]}
        two, base, three = http.post("/v1/batch", json=batch).json()["results"]
        assert (two["model"], base["model"]) == ("two", "base") and "no model 'three'" in three["error"]
        listed = [model["id"] for model in http.get("/v1/models").json()["data"]]
        assert listed == ["jev-latest", "old", "one", "base", "two", "gguf"]
        assert [http.get(f"{path}?model=two").json()["model"] for path in ("/v1/info", "/health")] == [
            "two"
        ] * 2


def test_a_server_without_names_ignores_only_https_model(server, client):
    with connect(server) as http:
        assert http.post("/v1/systemone", json=BODY | {"model": "any"}).json()["model"] == client.info().model
    assert client.decide("x", QUESTIONS, model=client.info().model).answers
    with pytest.raises(NotFoundError):
        client.decide("x", QUESTIONS, model="any")


class Rollout:
    """A server on the fake engine, whose config file names copies of the tiny model."""

    def __init__(self, fake, folder, **first):
        self.folder, self._loads = folder, fake.folder / "loads"
        for number, name in enumerate(["v1", "v2", "v3"], 1):
            configure(shutil.copytree(TINY, folder / name), temperature=number)
        self.write(**first)
        self.server = fake.serve("--config", folder / "juece.yaml", model=None)

    def write(self, **settings):
        (self.folder / "juece.yaml").write_text(json.dumps(settings))

    def to(self, **settings):
        self.write(**settings)
        return self.server.reload()

    def loads(self):
        return self._loads.read_text().split()


def test_sighup_adds_replaces_and_removes_without_a_failed_call(fake, tmp_path):
    rollout, done = Rollout(fake, tmp_path, models={"main": "v1", "steady": "v3"}), Event()
    question = {"q": Choice("?", {str(number): "" for number in range(40)})}  # two rounds
    with rollout.server.client(retry=False) as client, ThreadPoolExecutor() as threads:

        def keep_calling(name):
            results = [client.decide("x", question, model=name)]
            while not done.is_set():
                results.append(client.decide("x", question, model=name))
            return results

        first, calling = client.info().models, threads.map(keep_calling, ["main", "", "steady"])
        try:
            assert rollout.to(models={"main": "v1", "steady": "v3", "next": "v2"})
            canary = client.decide("x", question, model="next")
            assert rollout.to(models={"main": "v2", "steady": "v3"})
            assert client.info().models == {"main": canary.fingerprint, "steady": first["steady"]}
            assert rollout.to(models={"main": "v1", "steady": "v3"})
            assert client.info().models == first
        finally:
            done.set()
        answers = {(one.model, one.fingerprint, repr(one.answers)) for own in calling for one in own}
    assert {answer[:2] for answer in answers} <= {*first.items(), ("main", canary.fingerprint)}
    assert len(answers) == len({answer[:2] for answer in answers})
    assert rollout.loads() == ["v1", "v3", "v2", "v1"]  # the canary was not loaded again under its new name


def test_the_manuals_rollout_and_rollback_load_each_version_once(fake, tmp_path):
    rollout = Rollout(fake, tmp_path, models={"main": "v1", "next": "v2"})
    assert rollout.to(models={"main": "v2", "previous": "v1"})
    assert rollout.to(models={"main": "v1", "previous": "v2"})
    assert rollout.loads() == ["v1", "v2"]


def test_a_new_worker_loads_a_model_from_where_it_is_served_now(fake, tmp_path):
    shutil.copytree(shutil.copytree(TINY, tmp_path / "first"), tmp_path / "twin", copy_function=os.link)
    rollout = Rollout(fake, tmp_path, models={"a": "first", "b": "twin"})
    assert rollout.to(models={"b": "twin"})
    (tmp_path / "first").rename(tmp_path / "away")
    rollout.server.workers()[0].kill()
    with rollout.server.client(retry=False) as client:
        assert client.decide("x", QUESTIONS).model == "b"
    assert rollout.loads() == ["first", "twin"]


def test_another_file_of_the_same_size_and_date_is_a_change(tmp_path):
    for name in ("v1", "v2"):
        shutil.copytree(TINY, tmp_path / name)
    setup = find(Source(tmp_path / "v1")).setup
    (tmp_path / "v2/model.safetensors").replace(tmp_path / "v1/model.safetensors")
    with pytest.raises(LoadError, match="have changed"):
        check_unchanged(setup)


def test_a_slow_reload_opens_no_model_to_a_key_and_removes_none_that_is_wanted_again(fake, tmp_path):
    teams = {"all": {"key": "none"}, "some": {"key": "some"}}
    first = {"private": "v3", "a": "v1", "b": "v2", "c": "v3"}
    rollout = Rollout(fake, tmp_path, models=first, default="a", teams=teams)
    server, models = rollout.server, {"private": "v2", "a": "v2", "b": "v2"}
    with (
        server.client(api_key="none") as free,
        server.client(api_key="some") as limited,
        ThreadPoolExecutor() as threads,
    ):
        fake.hold()
        try:
            taken = threads.submit(free.decide, "x", QUESTIONS)  # the reload waits for it
            fake.until_held()
            teams["some"]["models"] = ["a"]
            rollout.write(models=models, default="a", teams=teams)
            server.process.send_signal(signal.SIGHUP)
            until(lambda: (now := free.info().models)["private"] == now["b"])
            assert list(limited.info().models) == ["a", "b", "c"]
            with pytest.raises(PermissionDeniedError):
                limited.info(model="private")

            rollout.write(models=models | {"c": "v3"}, default="a", teams=teams | {"late": {"key": "late"}})
            server.process.send_signal(signal.SIGHUP)
            with connect(server, headers={"authorization": "Bearer late"}) as http:
                until(lambda: http.get("/v1/models").is_success)
        finally:
            fake.release()
        until(lambda: server.metric("reloads_total") == 2)
        assert taken.result().answers and list(limited.info().models) == ["a"]
    assert rollout.loads() == ["v3", "v1", "v2"]


def test_what_fails_in_a_reload_leaves_the_rest_serving(fake, tmp_path):
    rollout = Rollout(fake, tmp_path, models={"a": "v1", "b": "v2"})
    with rollout.server.client(retry=False) as client:
        before = client.info().models
        assert not rollout.to(models={"b": "./missing", "c": "./absent", "d": "v3"}, default="c")
        assert client.info().models.items() > before.items()  # the old default stays, for want of the new
        assert list(client.info().models) == ["a", "b", "d"] and client.decide("x", QUESTIONS).model == "a"
        for text in ("", "models: [", "modles: {a: v1}"):
            (tmp_path / "juece.yaml").write_text(text)
            assert not rollout.server.reload() and len(client.info().models) == 3
        assert rollout.to(models={"d": "v3"}) and list(client.info().models) == ["d"]


def test_a_removed_model_finishes_the_calls_that_it_took(fake, tmp_path):
    rollout = Rollout(fake, tmp_path, models={"a": "v1", "b": "v2"})
    with rollout.server.client(retry=False) as client, ThreadPoolExecutor() as threads:
        fake.hold()
        taken = threads.submit(
            client.tournament, "x", Choice("?", {str(n): "" for n in range(99)}), model="b"
        )
        fake.until_held()
        removing = threads.submit(rollout.to, models={"a": "v1"})
        until(lambda: list(client.info().models) == ["a"])
        fake.release()
        assert taken.result().model == "b" and removing.result()


def test_a_new_worker_serves_the_others_while_one_model_cannot_be_loaded(fake, tmp_path):
    rollout = Rollout(fake, tmp_path, models={"a": "v1", "b": "v2"})
    with rollout.server.client(retry=False) as client:
        (tmp_path / "v2").rename(tmp_path / "away")
        rollout.server.workers()[0].kill()
        assert client.decide("x", QUESTIONS, model="a").answers
        with pytest.raises(UnavailableError):
            client.decide("x", QUESTIONS, model="b")
    (tmp_path / "away").rename(tmp_path / "v2")
    with rollout.server.client() as patient:
        assert patient.decide("x", QUESTIONS, model="b", timeout=60).model == "b"


def test_a_worker_that_dies_in_a_reload_costs_neither_a_call_nor_the_new_model(fake, tmp_path):
    rollout = Rollout(fake, tmp_path, models={"a": "v1"})
    (fake.folder / "fatal").touch()
    with rollout.server.client(retry=False) as client, ThreadPoolExecutor() as threads:
        adding = threads.submit(rollout.to, models={"a": "v1", "b": "v2"})
        while not adding.done():
            client.decide("x", QUESTIONS)
        assert adding.result() and client.decide("x", QUESTIONS, model="b").answers
    assert rollout.server.metric("worker_restarts_total") == 1


def test_a_named_model_that_cannot_load_stops_the_start():
    assert "the model b: ./absent is not a folder" in refusal("--model", f"a={TINY}", "--model", "b=./absent")
