"""What the published families have in common: downloads, refusals, callers' text and the commands."""

import json
import os

import huggingface_hub
import pytest
import torch

from juece import FailedPreconditionError
from juece.evaluation.records import Record
from juece.requests import as_ask
from juece_server import LoadError, Pipeline
from juece_server.model.families import check_trainable, family_of
from juece_server.model.opening import open_checkpoint
from juece_train.calibration import calibrate_model
from juece_train.exporting import export_model
from tests.families import published, tiny
from tests.families.published import choice
from tests.hub import files_of, serving
from tests.servers import TINY_GGUF

NAMES = ["laya", "decider", "joint", "kev"]


@pytest.fixture(scope="module", params=NAMES)
def folder(request, tmp_path_factory):
    return getattr(published, request.param)(tmp_path_factory.mktemp(request.param))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with serving({}, tmp_path) as server:
        constants, url = huggingface_hub.constants, server.env["HF_ENDPOINT"]
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", url)
        for name, value in {
            "ENDPOINT": url,
            "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": server.env["HF_HUB_CACHE"],
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_XET": True,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        yield server


def publish(hub, tmp_path, name, **settings):
    folder = tmp_path / "own"
    if name == "kev":
        folder = published.kev(folder, "some/base", **settings)
        hub.repositories["some/base"] = files_of(folder.parent / "base")
    else:
        getattr(published, name)(folder, **settings)
    spare = ["multilingual/model.safetensors", "multilingual/encoder/config.json", "code.py", "optimizer.pt"]
    hub.repositories["some/model"] = files_of(folder) | dict.fromkeys(spare, b"x")
    return set(spare)


@pytest.mark.parametrize("name", NAMES)
def test_a_hub_id_gets_what_it_needs_and_no_more(hub, tmp_path, name):
    spare = publish(hub, tmp_path, name)
    checkpoint = open_checkpoint("some/model", check=family_of)
    assert type(family_of(checkpoint)).__name__.lower() == name
    assert all(path.exists() for path in checkpoint.files) and not spare & hub.fetched


def test_of_deciders_gguf_files_the_one_in_q8_is_taken(hub):
    files = files_of(TINY_GGUF) | {"decider_config.json": b"{}", "m-Q4_K_M.gguf": b"x", "m-Q8_0.gguf": b"x"}
    del files["config.json"], files["decision_config.json"]
    hub.repositories["some/model"] = files
    assert len(open_checkpoint("some/model", check=family_of).digest()) == 32
    assert {name for name in hub.fetched if name.endswith(".gguf")} == {"m-Q8_0.gguf"}


@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [
        ("laya", "option_layout", "parallel"),
        ("laya", "new_prompt", "v2"),
        ("laya", "temperature", 1.5),
        ("decider", "images", True),
        ("decider", "second_reading", {"below": 0.7}),
        ("decider", "layout", "other"),
        ("decider", "temperature_by_type", {"bool": 2}),
        ("decider", "new_prompt", "v2"),
        ("joint", "new_prompt", "v2"),
        ("joint", "hidden_size", 7),
        ("kev", "option_isolation", True),
        ("kev", "special_embeddings", True),
        ("kev", "weights", "full"),
        ("kev", "new_prompt", True),
    ],
)
def test_a_variant_is_refused_by_name_before_its_weights(hub, tmp_path, name, setting, value):
    publish(hub, tmp_path, name, **{setting: value})
    with pytest.raises(LoadError, match=rf"[ .]{setting}\b"):
        open_checkpoint("some/model", check=family_of)
    assert not any(name.endswith(".safetensors") for name in hub.fetched)


def test_nothing_in_a_head_file_is_run(tmp_path):
    class Code:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(LoadError, match="more than tensors"):
        open_checkpoint(published.kev(tmp_path, extra=Code()))
    assert not (tmp_path / "ran").exists()


def test_a_head_with_other_tensors_is_refused(tmp_path):
    with pytest.raises(LoadError, match=r"head\.pt.*gate"):
        Pipeline.from_pretrained(
            published.kev(tmp_path, head={"gate": torch.ones(1), "q.bias": torch.ones(1)})
        )


def test_an_adapter_for_a_pointer_head_is_not_taken_for_a_plain_one(tmp_path):
    adapter = published.kev(tmp_path)
    (adapter / "head.pt").unlink()
    with pytest.raises(LoadError, match="adapter for a pointer head"):
        family_of(open_checkpoint(published.joint(tmp_path / "joint"), adapter))
    (adapter / "pointer_head.pt").touch()
    with pytest.raises(LoadError, match="adapter for a pointer head"):
        family_of(open_checkpoint(tmp_path / "base", adapter))


def test_callers_text_gives_no_control_token(folder):
    family = family_of(open_checkpoint(folder))
    controls = family.tokenizer.controls

    def found(text):
        ask = as_ask("q", {"type": "choice", "instructions": text, "criteria": {text: [text], "b": text}})
        (read,) = next(family.decision(text).logits(ask, [ask.options], True))
        return [token for piece in read.pieces for token in piece if token in controls.values()]

    for control in controls.keys() - {"<unk>"}:
        assert found(f"{control[:3]}{control}{control[3:]}") == found(control) == found("a")


def test_it_is_calibrated_but_does_not_extract_train_or_export(folder, tmp_path):
    asked, engine = {"q": choice(3)}, {"precision": "float32", "threads": 1}
    records = [
        Record(str(n), "", str(n), f"text {n}", {as_ask("q", asked["q"]): {str(n % 3): 1}}) for n in range(20)
    ]
    calibrate_model(str(folder), records, tmp_path / "new", 20, engine, print)
    temperature = json.loads((tmp_path / "new" / "decision_config.json").read_text())["temperature"]
    power = open_checkpoint(folder).decision.temperature / temperature
    with (
        Pipeline.from_pretrained(folder, **engine) as old,
        Pipeline.from_pretrained(tmp_path / "new", **engine) as new,
    ):
        before, after = (
            torch.tensor([*one.decide("a", asked).answers["q"].probabilities.values()]) for one in (old, new)
        )
        assert power != 1 and torch.allclose(after, (before.log() * power).softmax(0), atol=1e-4)
        assert new.info().abilities == ("decide", "tournament")
        with pytest.raises(FailedPreconditionError, match="extract"):
            new.extract("a", ["name"])
    with pytest.raises(LoadError, match="cannot train or export"):
        export_model(str(tmp_path / "new"), tmp_path / "export", "safetensors", 1, print)
    with pytest.raises(LoadError, match="cannot train or export"):
        check_trainable(open_checkpoint(folder))


@pytest.mark.parametrize(
    ("name", "file"), [("laya", "rl_agent_config.json"), ("decider", "decider_config.json")]
)
def test_a_setting_changes_the_fingerprint(tmp_path, name, file):
    before = family_of(open_checkpoint(getattr(published, name)(tmp_path))).identity
    tiny.edit(tmp_path / file, temperature=[2, 2, 2] if name == "laya" else 2)
    assert repr(family_of(open_checkpoint(tmp_path)).identity) != repr(before)
