"""An engine whose logits are a hash of the whole prompt, so that any slip of the scheduler shows.

It checks each plan against the contract. These words in a prompt make it fail: CRASH, HANG, NAN, HUGE (out of
memory) and RAISE. Files in the folder $FAKE_ENGINE steer it: while `hold` exists it waits before each step,
having written `held`; `max_tokens` holds the largest step that fits its memory; while `broken` exists it does
not load, and `fatal` kills the next load. Each prompt that it answers is appended to `prompts`, and each
model that it loads to `loads`. `threads` gets the last worker's number.
"""

import hashlib
import json
import os
import time
from pathlib import Path

import numpy as np
import tokenizers

from juece_server.engines.interface import Capacity, Outputs
from juece_server.model.errors import LoadError


def logits_of(tokens):
    digest = hashlib.sha256(np.array(tokens, np.int32).tobytes()).digest()
    return np.frombuffer(digest[:26], np.uint8).astype(np.float32) / 64


class FakeEngine:
    name, device, precision, notes = "fake", "cpu", "float32", ()

    def __init__(self, capacity, hidden_size=1):
        self.capacity, self.hidden_size = capacity, hidden_size
        self.kept = {}  # handle -> the segments on its path

    def run(self, plan):
        alone = len(plan.segments) == 1 and plan.segments[0].whole
        assert alone or sum(len(segment.tokens) for segment in plan.segments) <= self.capacity.step_tokens
        assert len(plan.segments) <= self.capacity.step_segments
        paths, outputs = dict(self.kept), Outputs({}, {})
        for segment in plan.segments:
            assert segment.tokens and segment.handle not in paths
            path = paths[segment.handle] = (
                *(() if segment.parent is None else paths[segment.parent]),
                segment,
            )
            tokens = [token for part in path for token in part.tokens]
            assert segment.start == len(tokens) - len(segment.tokens)
            if segment.keep:
                self.kept[segment.handle] = path
            if segment.logits:
                outputs.logits[segment.handle] = self.read(tokens)
            if segment.hidden:
                outputs.hidden[segment.handle] = np.zeros((len(segment.tokens), self.hidden_size), np.float32)
        for handle in plan.free:
            self.kept.pop(handle, None)
        assert len(self.kept) <= self.capacity.max_states
        assert self.tokens() <= self.capacity.max_tokens
        return lambda: outputs

    def read(self, tokens):
        return logits_of(tokens)

    def tokens(self):
        return sum({part.handle: len(part.tokens) for path in self.kept.values() for part in path}.values())


class SteeredEngine(FakeEngine):
    def __init__(self, checkpoint, folder):
        ahead = int(os.environ.get("FAKE_PLANS_AHEAD", 0))
        super().__init__(Capacity(100, 1000, 64, plans_ahead=ahead), checkpoint.config["hidden_size"])
        self.folder = folder
        self.tokenizer = tokenizers.Tokenizer.from_file(str(checkpoint.folder / "tokenizer.json"))

    def run(self, plan):
        while (self.folder / "hold").exists():
            (self.folder / "held").touch()
            time.sleep(0.005)
        tokens = sum(len(segment.tokens) for segment in plan.segments)
        limit = self.folder / "max_tokens"
        if limit.exists() and tokens > int(limit.read_text()):
            raise MemoryError
        time.sleep(tokens * float(os.environ.get("FAKE_SECONDS_A_TOKEN", 0)))
        return super().run(plan)

    def read(self, tokens):
        prompt = self.tokenizer.decode(tokens)
        if "CRASH" in prompt:
            os._exit(9)
        if "HANG" in prompt:
            time.sleep(1000)
        if "HUGE" in prompt:
            raise MemoryError
        if "RAISE" in prompt:
            raise RuntimeError("the engine has a bug")
        with (self.folder / "prompts").open("a") as file:
            file.write(json.dumps(prompt) + "\n")
        return logits_of(tokens) * (np.nan if "NAN" in prompt else 1)


def load(checkpoint, letters, options):
    folder = Path(os.environ["FAKE_ENGINE"])
    if (folder / "broken").exists():
        raise LoadError("the fake engine is broken")
    if (folder / "fatal").exists():
        (folder / "fatal").unlink()
        os._exit(9)
    (folder / "threads").write_text(str(options.threads))
    with (folder / "loads").open("a") as file:
        print(checkpoint.folder.name, file=file)
    return SteeredEngine(checkpoint, folder)
