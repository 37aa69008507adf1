"""Run reads on an engine of this process, with no scheduler and nothing shared between them."""

from collections.abc import Iterable, Iterator
from itertools import chain

from juece_server.engines.interface import Engine, Plan, Segment
from juece_server.model.reads import Floats, Read


def run_reads(engine: Engine, reads: Iterable[Read]) -> Iterator[tuple[Read, Floats]]:
    """Each different read, longest first, with its numbers, or for the span head its hidden states."""
    waiting, capacity = sorted(set(reads), key=lambda read: (read.length, read.pieces)), engine.capacity
    while waiting:
        size = min(max(capacity.step_tokens // waiting[-1].length, 1), capacity.step_segments)
        step, waiting[-size:] = waiting[-size:], []
        outputs = engine.run(Plan([_segment(handle, read) for handle, read in enumerate(step)]))()
        for handle, read in enumerate(step):
            yield read, (outputs.hidden if read.spans else outputs.logits)[handle]


def _segment(handle: int, read: Read) -> Segment:
    tokens, hidden = tuple(chain.from_iterable(read.pieces)), bool(read.spans)
    return Segment(handle, None, 0, tokens, logits=not hidden, hidden=hidden, whole=read.whole)
