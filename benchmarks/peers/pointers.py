"""Stand-ins for kev's and Pointer's own code, which are in no package index.

They make the same passes through stock transformers as that code does on a CPU, in float32: for kev the state
and then a batch of questions on its cache, and for Pointer one pass with a mask. The prompts are Juece's.
"""

import time

import torch
from torch.nn.utils.rnn import pad_sequence

from benchmarks.contenders import Turn
from benchmarks.workloads import Request
from juece import calls
from juece_server.engines.torch.pointer import PointerHead
from juece_server.engines.torch.stock import load_model
from juece_server.model.checkpoint import Checkpoint
from juece_server.model.families import family_of
from juece_server.model.reads import Read
from juece_server.tasks.decide import decide


class Pointers:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._family, self._head = family_of(checkpoint), PointerHead(checkpoint)
        self._model = load_model(checkpoint, torch.device("cpu"), torch.float32).model

    def __call__(self, requests: list[Request]) -> Turn:
        start = time.perf_counter()
        results = [self._answer(request) for request in requests]
        return Turn(time.perf_counter() - start, results)

    @torch.inference_mode()
    def _answer(self, request: Request) -> object:
        task = decide(calls.decide(request["state"], request["questions"]).request, self._family)
        reads = next(task)
        states = map(self._both_ways, reads) if reads[0].whole else self._branches(reads)
        try:
            task.send(
                [
                    self._head.score(x.numpy(), read.spans).tolist()
                    for x, read in zip(states, reads, strict=True)
                ]
            )
        except StopIteration as done:
            return done.value

    def _branches(self, reads: list[Read]) -> list[torch.Tensor]:
        state = self._model(torch.tensor([reads[0].pieces[0]]), use_cache=True)
        state.past_key_values.reorder_cache(torch.zeros(len(reads), dtype=torch.long))
        rows = pad_sequence([torch.tensor(read.pieces[1]) for read in reads], batch_first=True)
        branches = self._model(rows, past_key_values=state.past_key_values, use_cache=True).last_hidden_state
        return [torch.cat([state.last_hidden_state[0], branch]) for branch in branches]

    def _both_ways(self, read: Read) -> torch.Tensor:
        seen = torch.ones(read.length, read.length, dtype=torch.bool).tril()
        seen[read.whole.skip :] = True
        masks = {"full_attention": seen[None, None], "linear_attention": None}
        return self._model(torch.tensor(read.pieces), masks, use_cache=False).last_hidden_state[0]
