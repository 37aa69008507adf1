"""What is downloaded, and what is refused first."""

import json

import pytest

from tests.hub import files_of, serving
from tests.servers import TINY, TINY_GGUF, run

GGUF = files_of(TINY_GGUF)
GGUF["other.gguf"] = GGUF["tiny-F32.gguf"]
WEIGHTS = (".safetensors", ".gguf", ".bin", ".py")


def changed(name, **settings):
    files = files_of(TINY)
    return files | {name: json.dumps(json.loads(files[name]) | settings).encode()}


@pytest.fixture
def hub(tmp_path):
    spare = dict.fromkeys(
        ["big.gguf", "consolidated.safetensors", "onnx/model.safetensors", "a.bin", "a.py"], b"x"
    )
    repositories = {
        "some/whole": files_of(TINY) | spare,
        "some/ggufs": GGUF,
        "some/newer": changed("decision_config.json", prompt_version="pointer-v9"),
        "some/custom": changed("config.json", model_type="custom"),
        "some/pickled": {"config.json": b"{}", "pytorch_model.bin": b"x"},
    }
    with serving(repositories, tmp_path) as server:
        yield server


def weights(hub):
    return {name for name in hub.fetched if name.endswith(WEIGHTS)}


@pytest.mark.parametrize(
    ("model", "file"), [("some/whole", "model.safetensors"), ("some/ggufs/other.gguf", "other.gguf")]
)
def test_only_the_weights_in_use_are_downloaded_and_only_from_the_mirror(hub, fake, model, file):
    fake.serve(model=model, env=hub.env).stop()
    assert weights(hub) == {file} and not hub.asked_for_xet
    fake.serve(model=model, env=hub.env | {"HF_HUB_OFFLINE": "1"})


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("some/ggufs", "several models: other.gguf, tiny-F32.gguf. Name one, as some/ggufs/other.gguf"),
        ("some/ggufs/third.gguf", "has no file third.gguf"),
        ("some/newer", "prompt_version 'pointer-v9'"),
        ("some/custom", "model_type 'custom'"),
        ("some/pickled", "pickled weights are not loaded"),
    ],
)
def test_a_model_that_cannot_be_served_is_refused_before_its_weights(hub, model, cause):
    assert cause in run("serve", model, "--port", 0, "--http-port", 0, env=hub.env, timeout=100).stderr
    assert not weights(hub)


@pytest.mark.parametrize("status", [403, 404])
def test_without_the_default_model_others_are_named(hub, status):
    hub.refusal = status
    message = run("serve", "--port", 0, "--http-port", 0, env=hub.env, timeout=60).stderr
    assert "try starter, or facebook/bart-large-mnli" in message and "None" not in message
