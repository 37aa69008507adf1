"""Run a plan as waves of llama.cpp sequences.

A sequence can be copied only between calls, and each call reads all the weights. So a short segment that
nobody reads gets no call of its own: it is deferred, and its tokens run at the front of each child's.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from juece_server.engines.gguf.llama import Context
from juece_server.engines.interface import Capacity, Outputs, Plan, Segment

CALL_TOKENS = 8  # a call costs about as much as this many more tokens
OWED_TOKENS = 64  # the most that a kept snapshot may leave to compute if it is ever continued


class GgufEngine:
    """Each kept snapshot is a sequence.

    A plan needs at most `max_states + step_segments` of them: a sequence that is not kept when the plan
    ends lives only while a segment runs on it, or waits to continue from it. Each sequence may hold
    OWED_TOKENS cells that another holds too, or that pad it.
    """

    name = "gguf"

    def __init__(
        self, context: Context, capacity: Capacity, device: str, precision: str, notes: Sequence[str]
    ) -> None:
        self.capacity, self.device, self.precision, self.notes = capacity, device, precision, notes
        self._context = context
        self._sequences: dict[int, int] = {}  # by handle
        self._deferred: dict[int | None, Segment] = {}  # by handle: what its sequence still lacks
        self._spare = list(range(capacity.max_states + capacity.step_segments))

    def run(self, plan: Plan) -> Callable[[], Outputs]:
        children = Counter(segment.parent for segment in plan.segments)  # that have not started yet
        doomed = {*plan.free, *(segment.handle for segment in plan.segments if not segment.keep)}
        outputs = Outputs({}, {})
        if plan.segments:
            self._context.report_hidden(any(segment.hidden for segment in plan.segments))
        try:
            owed = [self._deferred.pop(parent) for parent in children if parent in self._deferred]
            self._context.decode([(self._sequences[segment.handle], segment) for segment in owed], outputs)
            for wave in self._waves(plan.segments, children):
                self._release({handle for handle in doomed if not children[handle]})
                work = []
                for segment in wave:
                    children[segment.parent] -= 1
                    is_last_child = segment.parent in doomed and not children[segment.parent]
                    sequence = self._continue(segment, inherit=is_last_child)
                    if segment.handle not in self._deferred:
                        work.append((sequence, segment))
                ends = {one.handle for one in wave if not (one.keep or children[one.handle])}
                self._context.decode(work, outputs, ends)
        except BaseException:
            doomed.update(segment.handle for segment in plan.segments)
            raise
        finally:
            self._release(doomed)
            self._deferred = {h: segment for h, segment in self._deferred.items() if h in self._sequences}
        for segment in plan.segments:
            if segment.hidden:
                outputs.hidden[segment.handle] = outputs.hidden[segment.handle][-len(segment.tokens) :]
        return lambda: outputs

    def _waves(self, segments: Sequence[Segment], children: Counter[int | None]) -> list[list[Segment]]:
        """Group the segments that can run together, each behind the tokens that its parent defers."""
        waves: defaultdict[int, list[Segment]] = defaultdict(list)
        ready: dict[int | None, int] = {}  # by handle: the first wave that can continue from it
        for segment in segments:
            if before := self._deferred.get(segment.parent):
                segment = segment._replace(start=before.start, tokens=before.tokens + segment.tokens)
            if defer := _can_wait(segment, children[segment.handle]):
                self._deferred[segment.handle] = segment
            wave = ready.get(segment.parent, 0)
            waves[wave].append(segment)
            ready[segment.handle] = wave + (not defer)
        return list(waves.values())

    def _continue(self, segment: Segment, inherit: bool) -> int:
        """Give a segment its sequence: its parent's own if nobody else needs that, or else a copy."""
        if segment.parent is not None and inherit:
            sequence = self._sequences.pop(segment.parent)
        else:
            source = None if segment.parent is None else self._sequences[segment.parent]
            sequence = self._spare.pop()
            if source is not None:
                self._context.copy(source, sequence)
        self._sequences[segment.handle] = sequence
        return sequence

    def _release(self, handles: set[int]) -> None:
        for handle in handles & self._sequences.keys():
            sequence = self._sequences.pop(handle)
            self._context.erase(sequence)
            self._spare.append(sequence)


def _can_wait(segment: Segment, children: int) -> bool:
    length = len(segment.tokens)
    if segment.logits or segment.hidden or not children or (segment.keep and length > OWED_TOKENS):
        return False
    return length * (children - 1) <= CALL_TOKENS
