"""Chinese Decision's pointer models: all questions share one prompt, and a head scores their marks."""

from collections.abc import Sequence
from itertools import islice, product
from string import ascii_uppercase

from juece.requests import MAX_OPTIONS, Ask, Described
from juece_server.model.checkpoint import SETTINGS, Checkpoint, FolderLayout, read_optional
from juece_server.model.config import POINTER
from juece_server.model.errors import LoadError
from juece_server.model.family import Decision, Family, place
from juece_server.model.limits import check_total
from juece_server.model.reads import Marks, Pointer, Read, Task, Tokens, Whole
from juece_server.model.template import chat_frame
from juece_server.model.tokenizer import PieceTokenizer

UNMERGED_POINTER = "pointer_head.pt"  # beside the adapter of a training run
_CODES = [
    "".join(code) for size in (1, 2, 3) for code in islice(product(ascii_uppercase, repeat=size), MAX_OPTIONS)
]


class Joint(Family):
    version = POINTER
    layout = FolderLayout((UNMERGED_POINTER,))
    trainable = False
    max_options = MAX_OPTIONS

    def __init__(self, checkpoint: Checkpoint) -> None:
        pointer = checkpoint.decision.pointer
        if not pointer:
            raise LoadError(
                f"{checkpoint.name} is an adapter for a pointer head; merge them with its authors' code"
            )
        if checkpoint.is_gguf:
            raise LoadError(f"{checkpoint.name} has a pointer head, which a GGUF file does not hold")
        if pointer.hidden_size != checkpoint.config.get("hidden_size"):
            raise LoadError(f"{checkpoint.name}: pointer.hidden_size is not the model's hidden_size")
        tokenizer = PieceTokenizer.shared(checkpoint.folder, chat_frame(checkpoint.folder)[0])
        super().__init__(checkpoint, tokenizer)
        (self.opening,), self._markers = tokenizer.frame, (pointer.marker, pointer.decide_marker)
        self.mark, self.decide = map(tokenizer.control, self._markers)
        self.network, self.extracts = Pointer(pointer.bidirectional), False
        self.whole = Whole("logits", skip=len(self.opening)) if pointer.bidirectional else None
        self.identity = self.opening, pointer.model_dump()

    @staticmethod
    def recognises(checkpoint: Checkpoint) -> bool:
        """Only to refuse these, which would otherwise pass for adapters that answer with letters."""
        return UNMERGED_POINTER in checkpoint.present or bool(
            read_optional(checkpoint.folder / SETTINGS).get("pointer")
        )

    def decision(self, state: str, scope: str = "") -> Decision:
        return _Decision(self, self.opening + self.tokens(f"待判断的上下文：\n{state}\n", "state"))

    def tokens(self, text: str, field: str) -> Tokens:
        for marker in self._markers:
            text = text.replace(marker, "")
        return self.encode(text, field)


class _Prompt:
    """The state and some questions. The chat template's end is left out, as no mark can see it."""

    def __init__(self, family: Joint, state: Tokens) -> None:
        self._family, self._state = family, state
        self.tokens, self._marks = list(state), list[tuple[int, ...]]()
        self.owner = ""  # the name of the question whose round holds the read
        self.logits: list[float] = []

    def add(self, ask: Ask, options: Described) -> slice | None:
        """Where its logits will be, or None if the others leave no room for it."""
        family, where, start = self._family, place(ask), len(self.tokens)
        tokens = [*family.tokens(f"\n问题{len(self._marks) + 1}：\n{ask.instructions}\n候选项：\n", where)]
        marks = []
        for code, (key, about) in zip(_CODES, options, strict=False):
            tokens += family.tokens(f"{code}: {key} — {about}", where)
            marks.append(start + len(tokens))
            tokens += family.mark, *family.encode("\n", where)
        tokens += *family.encode("选出最符合的候选项。", where), family.decide
        if self._marks and start + len(tokens) > family.max_length:
            return None
        family.checked(Read((self._state, tuple(tokens))), self._state, where)
        first = sum(len(one) - 1 for one in self._marks)
        self.tokens += tokens
        self._marks.append((*marks, len(self.tokens) - 1))
        self.owner = self.owner or ask.name
        return slice(first, first + len(options))

    def read(self) -> Read:
        whole, state = self._family.whole, self._state
        pieces = (tuple(self.tokens),) if whole else (state, tuple(self.tokens[len(state) :]))
        return Read(pieces, Marks(tuple(self._marks)), whole)


class _Decision(Decision):
    def __init__(self, family: Joint, state: Tokens) -> None:
        self._family, self._state = family, state
        self._places: dict[tuple[str, Described], tuple[_Prompt, slice]] = {}
        self._planned = 0  # tokens for the next round, counted early so that too many are never encoded

    def own_tokens(self, read: Read) -> int:
        return 0  # they have been counted as they were placed

    def expect(self, asks: Sequence[Ask]) -> None:
        """Questions that do not fit one prompt go on in another."""
        prompt = None
        for ask in asks:
            if len(ask.options) > 1:  # or else it is not asked
                prompt, _ = self._places[ask.name, ask.options] = self._place(ask, ask.options, prompt)

    def logits(self, ask: Ask, groups: Sequence[Described], recurs: bool) -> Task[list[list[float]]]:
        places = [self._places.get((ask.name, one)) or self._place(ask, one) for one in groups]
        own = [prompt for prompt, _ in places if prompt.owner == ask.name]
        if not own:
            yield []  # an earlier question's round answers this one
        for prompt, logits in zip(own, (yield from self.run(ask, map(_Prompt.read, own))), strict=True):
            prompt.logits = logits
        self._planned = 0
        return [prompt.logits[part] for prompt, part in places]

    def _place(self, ask: Ask, options: Described, prompt: _Prompt | None = None) -> tuple[_Prompt, slice]:
        before = len(prompt.tokens) if prompt else 0
        while not (prompt and (part := prompt.add(ask, options))):
            prompt = _Prompt(self._family, self._state)
            before = 0 if self._family.whole else len(self._state)  # causal prompts share the state
        self._planned += len(prompt.tokens) - before
        check_total(self._planned, final=False)
        return prompt, part
