"""The servers under test. Peers get the very prompts and tournaments that Juece's own tasks produce."""

import json
import math
import socket
import time
import urllib.request
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from string import ascii_uppercase
from typing import NamedTuple

import click
import tenacity
from tokenizers import Tokenizer

from benchmarks.process import Process, serve
from benchmarks.workloads import STREAM_ITEMS, Request
from juece import DecideResult, Item, calls
from juece_server.model.letters import LetterFamily
from juece_server.tasks.decide import decide
from juece_server.tasks.rounds import together


class Turn(NamedTuple):
    seconds: float
    results: Sequence[object]  # empty if the server gives no probabilities


class Contender(ABC):
    family: str
    precision: str
    process: Process
    startup: float

    @abstractmethod
    def run(self, requests: list[Request]) -> Turn: ...


class Juece(Contender):
    def __init__(self, stack: ExitStack, model: Path, precision: str = "auto") -> None:
        self.model = model
        self.process, self.client = serve(stack, model, precision)
        self.startup = self.process.age()
        info = self.client.info()
        self.family, self.precision = "Juece GGUF" if info.engine == "gguf" else "Juece", info.precision

    def run(self, requests: list[Request]) -> Turn:
        first, start = requests[0], time.perf_counter()
        if "questions" not in first:
            results = [self.client.extract(request["text"], request["types"]) for request in requests]
        elif len(requests) == 1:
            results = [self.client.decide(first["state"], first["questions"])]
        else:
            items = (
                Item(str(n), each["state"], questions=each["questions"]) for n, each in enumerate(requests)
            )
            results = [item.unwrap() for item in self.client.decide_stream(items)]
        return Turn(time.perf_counter() - start, results)


class Peer(Contender):
    """Gets all the prompts of a round at once, to batch or share as it can. Only that call is timed."""

    def __init__(self, compiler: LetterFamily, family: str, precision: str) -> None:
        self._compiler, self.family, self.precision = compiler, family, precision

    def run(self, requests: list[Request]) -> Turn:
        compiled = (calls.decide(request["state"], request["questions"]).request for request in requests)
        task = together([decide(request, self._compiler) for request in compiled])
        seconds, logits, blind = 0.0, None, False
        while True:
            try:
                prompts = [list(chain(*read.pieces)) for read in task.send(logits)]
            except StopIteration as done:
                results: list[DecideResult] = done.value
                return Turn(seconds, [] if blind else results)
            message = self.encode(prompts)
            start = time.perf_counter()
            logits = self.ask(message, prompts)
            seconds += time.perf_counter() - start
            if blind := None in logits:
                logits = [[0.0] * len(ascii_uppercase)] * len(prompts)

    @abstractmethod
    def encode(self, prompts: list[list[int]]) -> str: ...

    @abstractmethod
    def ask(self, message: str, prompts: list[list[int]]) -> list[list[float] | None]: ...


class Library(Peer):
    def __init__(
        self,
        stack: ExitStack,
        compiler: LetterFamily,
        family: str,
        precision: str,
        python: Path,
        *arguments: object,
    ) -> None:
        super().__init__(compiler, family, precision)
        script = Path(__file__).parent / "peers" / "library.py"
        self.process = stack.enter_context(Process(python, script, family.lower(), *arguments))
        self.process.read()
        self.startup = self.process.age()

    def encode(self, prompts):
        return json.dumps([prompts, self._compiler.letters])

    def ask(self, message, prompts):
        self.process.write(message)
        return json.loads(self.process.read())


class LlamaServer(Peer):
    exact = True  # it must find as many tokens as Juece

    def __init__(
        self,
        stack: ExitStack,
        compiler: LetterFamily,
        precision: str,
        program: Path,
        model: Path,
        threads: int,
    ) -> None:
        super().__init__(compiler, "llama-server", precision)
        self._tokenizer = Tokenizer.from_file(str(model.with_name("tokenizer.json")))
        with socket.create_server(("127.0.0.1", 0)) as free:
            host, port = free.getsockname()
        self._url = f"http://{host}:{port}"
        self._open = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
        place = ["--host", host, "--port", port, "--offline", "--model", model, "--load-mode", "none"]
        size = [
            "--threads",
            threads,
            "--parallel",
            STREAM_ITEMS,
            "--kv-unified",
            "--ctx-size",
            compiler.max_length,
        ]
        self.process = stack.enter_context(Process(program, *place, *size))
        self._wait()
        self.startup = self.process.age()

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(OSError),
        wait=tenacity.wait_fixed(0.05),
        stop=tenacity.stop_after_delay(300),
    )
    def _wait(self) -> None:
        self.process.check()
        self._open(f"{self._url}/health", timeout=10).close()

    def encode(self, prompts):
        """The file's template prints a question's instructions and nothing else."""
        letters = {"type": "choice", "criteria": dict.fromkeys(ascii_uppercase)}
        texts = self._tokenizer.decode_batch(prompts, skip_special_tokens=False)
        questions = {str(n): letters | {"instructions": text} for n, text in enumerate(texts)}
        return json.dumps({"state": "-", "questions": questions})

    def ask(self, message, prompts):
        with self._open(f"{self._url}/v1/systemone", message.encode(), timeout=1800) as response:
            reply = json.load(response)
        if self.exact and reply["usage"]["input_tokens"] != sum(map(len, prompts)):
            raise click.ClickException("llama-server tokenised a prompt differently")
        answers = (reply["answers"][str(n)]["probabilities"] for n in range(len(prompts)))
        return [[math.log(answer[letter] + 1e-30) for letter in ascii_uppercase] for answer in answers]
