"""Tiny random checkpoints in the layouts of published decision models, and requests to try on them."""

import json
import shutil
from collections import OrderedDict
from itertools import product
from string import ascii_uppercase

import numpy as np
import pytest
import torch
import transformers
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

from tests.families import tiny
from tests.servers import TINY

WIDTH, POINTER_SIZE = 96, 24

TEXTS = st.text("ab Z1.:\n(包裹é", min_size=1, max_size=12).filter(str.strip)
VALUES = st.recursive(
    TEXTS | st.integers(-9, 10**12) | st.booleans() | st.sampled_from([0.5, 1e-7, 2.0]),
    lambda inner: (
        st.lists(inner, min_size=1, max_size=9) | st.dictionaries(TEXTS, inner | st.none(), min_size=1)
    ),
    max_leaves=4,
)
_ABOUT = st.none() | st.just("") | VALUES
_KEYS = TEXTS | st.sampled_from(["none", " N/A", "None of the above!", "snake_case"])


def _questions(kind, criteria):
    return st.fixed_dictionaries({"type": st.just(kind), "instructions": VALUES, "criteria": criteria})


STATES = VALUES | st.just([{"a": [1] * 8}, *range(8)])
QUESTIONS = st.tuples(
    _questions("noul", st.none() | st.dictionaries(st.sampled_from(["true", "false"]), _ABOUT)),
    _questions("choice", st.dictionaries(_KEYS, _ABOUT, min_size=2, max_size=13)),
    _questions("score", st.lists(VALUES | st.just(" -2 : bad"), min_size=2, max_size=7)),
).map(lambda three: dict(zip("abc", three, strict=True)))


def choice(count):
    return {"type": "choice", "instructions": "Which?", "criteria": dict.fromkeys(map(str, range(count)))}


def assert_same(result, expected):
    """`expected` has System One's answers."""
    assert list(result.answers) == list(expected)
    for name, answer in result.answers.items():
        theirs = expected[name]
        shares = theirs.get("probabilities") or {"false": 1 - theirs["noul"], "true": theirs["noul"]}
        assert answer.probabilities == pytest.approx(shares, abs=2e-4)
        assert not answer.tournament and not answer.windows


def _noise(seed):
    """The same with every version of torch, as the stored answers depend on it."""
    random = np.random.RandomState(seed)
    return lambda *shape: torch.from_numpy(random.standard_normal(shape) / shape[-1] ** 0.5).float()


def laya(folder, words="bytes", width=128, **settings):
    from laya.common import DecisionModel

    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tiny.tokenizer(words),
        cls_token="<s>",
        sep_token="</s>",
        pad_token="<pad>",
        mask_token="<mask>",
    ).save_pretrained(folder / "tokenizer")
    ids = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2, "cls_token_id": 0, "sep_token_id": 2}
    sizes = {"num_attention_heads": 2, "num_hidden_layers": 3, "intermediate_size": 96, "local_attention": 16}
    config = transformers.ModernBertConfig(vocab_size=320, hidden_size=width, **ids, **sizes)
    config.save_pretrained(folder / "encoder")
    settings = {"encoder": "tiny", "head_layers": 2, "act_costs": {"escalate": 0.5}} | settings
    model, noise = (
        DecisionModel(transformers.AutoModel.from_config(config), settings["head_layers"]),
        _noise(0),
    )
    tensors = {
        name: (1.5 * noise(*tensor.shape) + (tensor.ndim == 1 and name.endswith("weight"))).half()
        for name, tensor in model.state_dict().items()
    }
    save_file(tensors, folder / "model.safetensors")
    tiny.edit(folder / "rl_agent_config.json", **settings)
    return folder


def _qwen(folder):
    shutil.copytree(TINY, folder, dirs_exist_ok=True)
    (folder / "decision_config.json").unlink()
    tensors = load_file(TINY / "model.safetensors")
    return {name: tensor for name, tensor in tensors.items() if not name.startswith("span_head.")}


def decider(folder, **settings):
    """Most pairs of letters get a token, so that there are 255 labels."""
    tensors, words = _qwen(folder), json.loads((TINY / "tokenizer.json").read_text())
    vocabulary = words["model"]["vocab"]
    vocabulary |= {token["content"]: token["id"] for token in words["added_tokens"]}
    for pair in product(ascii_uppercase[:12], ascii_uppercase[2:]):
        if "".join(pair) not in vocabulary:
            vocabulary["".join(pair)] = len(vocabulary)
            words["model"]["merges"].append(pair)
    tiny.edit(folder / "tokenizer.json", **words)
    tiny.edit(folder / "config.json", vocab_size=len(vocabulary))
    (name,) = (name for name in tensors if "embed_tokens" in name)
    more = _noise(0)(len(vocabulary) - len(tensors[name]), WIDTH) * tensors[name][0].norm()
    save_file(tensors | {name: torch.cat([tensors[name], more.bfloat16()])}, folder / "model.safetensors")
    tiny.edit(folder / "decider_config.json", version="tiny", **settings)
    return folder


def _linear(noise, name, outputs, inputs):
    return {f"{name}.weight": 1.5 * noise(outputs, inputs), f"{name}.bias": noise(outputs)}


def joint(folder, **pointer):
    tensors, noise = _qwen(folder), _noise(1)
    head = {"norm.weight": 1 + noise(WIDTH), "norm.bias": noise(WIDTH)} | _linear(
        noise, "prior", 1, POINTER_SIZE
    )
    head |= _linear(noise, "query", POINTER_SIZE, WIDTH) | _linear(noise, "key", POINTER_SIZE, WIDTH)
    save_file(tensors | {f"pointer_head.{name}": head[name] for name in head}, folder / "model.safetensors")
    tiny.edit(
        folder / "decision_config.json",
        prompt_version="pointer-joint-zh-v1",
        temperature=1.538,
        max_options=4096,
        pointer={"hidden_size": WIDTH, "dim": POINTER_SIZE} | pointer,
    )
    return folder


def kev(folder, base=None, **settings):
    """Its base has no chat template, and only head.pt names it."""
    tensors, noise, own = _qwen(folder / "base"), _noise(2), folder / "kev"
    save_file(tensors, folder / "base" / "model.safetensors")
    (folder / "base" / "chat_template.jinja").unlink()
    own.mkdir()
    factors, targets = {}, ["q_proj", "v_proj", "in_proj_qkv", "in_proj_a", "out_proj", "down_proj"]
    for name, tensor in sorted(tensors.items()):
        if name.split(".")[-2] in targets:
            path = "base_model.model.layers." + name.partition("layers.")[2].removesuffix(".weight")
            factors[f"{path}.lora_A.weight"] = noise(4, tensor.shape[1])
            factors[f"{path}.lora_B.weight"] = 0.1 * noise(len(tensor), 4)
    save_file(factors, own / "adapter_model.safetensors")
    lora = {"peft_type": "LORA", "task_type": "FEATURE_EXTRACTION", "r": 4, "lora_alpha": 8}
    tiny.edit(own / "adapter_config.json", **lora, target_modules=targets)
    head = _linear(noise, "q", POINTER_SIZE, WIDTH) | _linear(noise, "k", POINTER_SIZE, WIDTH)
    head = OrderedDict(head)  # as `state_dict` gives it
    head._metadata = OrderedDict(q={"version": 1})
    record = {"lora": 4, "head_dim": POINTER_SIZE, "temperature": 2.1, "args": {"resume": True}}
    torch.save({"base": base or str(folder / "base"), "head": head} | record | settings, own / "head.pt")
    return own
