"""An engine whose answers the request dictates.

`<KEY=0.6>` in the request gives that option this weight, in any group, and `<missing NAME=0.7>` is the
probability that a parameter is missing. Other options weigh next to nothing: more for each long word that
they share with the request, and "no tool" more than those that share none.

Its encoder knows only long words, and takes anagrams to mean the same. While the file $HOLD exists, it waits.
"""

import json
import math
import os
import re
import time
import zlib
from pathlib import Path

import numpy as np
import tokenizers
from safetensors.numpy import save_file

from juece_server.engines.interface import Capacity
from tests.fake_engine import FakeEngine

PROMPT = re.compile(r"上下文：\n(.*)\n\n问题：\n(.*)\n\n候选项：\n(.*)\n只返回", re.DOTALL)
OPTION = re.compile(r"^[A-Z]: (.*?) — (.*)$", re.MULTILINE)
LITTLE = 1e-12


def words(text):
    return set(re.findall(r"[a-z]{5,}", text.lower()))


def weights(state, question, options):
    script = {key: float(weight) for key, weight in re.findall(r"<([^<>=]+)=([^<>=]+)>", state)}
    if options[0][0] == "false":
        missing = script.get("missing " + re.search(r"[?？] ?(\w+)[^\n]*\Z", question)[1], LITTLE)
        return [1 - missing, missing]
    shared = [0.5 if key == "no_tool" else len(words(state) & words(about)) for key, about in options]
    return [script.get(key, LITTLE * 100**count) for (key, _), count in zip(options, shared, strict=True)]


class ScriptedEngine(FakeEngine):
    def __init__(self, checkpoint):
        super().__init__(Capacity(20_000, 200_000, 256), checkpoint.config["hidden_size"])
        self.tokenizer = tokenizers.Tokenizer.from_file(str(checkpoint.folder / "tokenizer.json"))
        self.temperature = checkpoint.decision.temperature

    def read(self, tokens):
        logits = np.zeros(26, np.float32)
        if found := PROMPT.search(self.tokenizer.decode(tokens)):  # the warm-up is no prompt
            state, question, options = found[1], found[2], OPTION.findall(found[3])
            with open(os.environ["ASKED"], "a") as file:
                print(json.dumps([state, question, [key for key, _ in options]]), file=file)
            for index, weight in enumerate(weights(state, question, options)):
                logits[index] = self.temperature * math.log(weight)
        return logits


def load(checkpoint, letters, options):
    return ScriptedEngine(checkpoint)


class ScriptedEncoder(ScriptedEngine):
    def read(self, tokens):
        while (hold := Path(os.environ.get("HOLD", ""))).is_file():
            hold.write_text("held")
            time.sleep(0.005)
        vector = np.zeros(self.hidden_size, np.float32)
        for word in words(self.tokenizer.decode(tokens)):
            vector += np.random.default_rng(zlib.crc32(bytes(sorted(word.encode())))).normal(size=len(vector))
        return vector


def load_encoder(checkpoint, encoder, options):
    return ScriptedEncoder(checkpoint)


def write_encoder(folder, tokenizer):
    """The files by which an embedding model is recognised."""
    parts = [("Transformer", ""), ("Pooling", "pooling")]
    files = {
        "config.json": {"model_type": "bert", "hidden_size": 256, "max_position_embeddings": 128},
        "modules.json": [{"type": f"sentence_transformers.{kind}", "path": path} for kind, path in parts],
        "pooling/config.json": {"pooling_mode": "mean"},
    }
    (folder / "pooling").mkdir()
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    marked = tokenizers.Tokenizer.from_file(str(tokenizer))
    end = "<|endoftext|>"
    ends = [(end, marked.token_to_id(end))]
    marked.post_processor = tokenizers.processors.TemplateProcessing(f"$A {end}", f"$A $B {end}", ends)
    marked.save(str(folder / "tokenizer.json"))
    save_file({"unused": np.zeros(1, np.float32)}, folder / "model.safetensors")
    return folder
