"""kev: each question branches from the state, and a pointer head compares each option's end with its own."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from juece.errors import InvalidArgumentError
from juece.requests import Ask, Described
from juece.values import JsonText
from juece_server.model.checkpoint import Checkpoint, FolderLayout
from juece_server.model.errors import LoadError
from juece_server.model.family import Decision, Family, place
from juece_server.model.head_file import read_head_file
from juece_server.model.reads import Marks, Pointer, Read, Task, Tokens
from juece_server.model.tokenizer import PieceTokenizer
from juece_server.model.wording import is_absent, noul_criteria

POINTER_FILE = "head.pt"
MAX_DEPTH = 32  # each level indents all that it holds
_CONTROLS = "<|fim_prefix|>", "<|fim_middle|>", "<|box_start|>", "<|box_end|>", "<|fim_suffix|>"
_LIKE_A_CONTROL = re.compile(r"<\|(\w+)\|>", re.ASCII)


def _base(adapter: Path) -> tuple[str, str | None]:
    head = read_head_file(adapter / POINTER_FILE)
    return head.base, head.base_revision


class Kev(Family):
    version = "kev-v1"
    layout = FolderLayout((POINTER_FILE,), pointer=POINTER_FILE, base=_base)
    trainable = False
    network = Pointer(both_ways=False)
    max_options = 255

    def __init__(self, checkpoint: Checkpoint) -> None:
        if not checkpoint.pointer_file:
            raise LoadError(f"{checkpoint.name} has no {POINTER_FILE}")
        self.temperature = read_head_file(checkpoint.pointer_file).temperature
        if not checkpoint.adapter:
            raise LoadError(f"{checkpoint.name} has {POINTER_FILE}, but not the adapter that it belongs to")
        tokenizer = PieceTokenizer.shared(checkpoint.folder)
        super().__init__(checkpoint, tokenizer)
        self.state, self.question, self.option, self.option_end, self.decide = map(
            tokenizer.control, _CONTROLS
        )
        self.extracts, self.identity = False, self.version

    @staticmethod
    def recognises(checkpoint: Checkpoint) -> bool:
        return checkpoint.pointer_file is not None

    def decision(self, state: str, scope: str = "") -> Decision:
        return _Decision(self, (self.state, *self.tokens(self.shown(state, "state"), "state")))

    def shown(self, text: str, field: str) -> str:
        return _outline(self.parse(text, field), field) if isinstance(text, JsonText) else text

    def tokens(self, text: str, field: str) -> Tokens:
        """The model has learnt to see a control token's name written so."""
        return self.encode(_LIKE_A_CONTROL.sub(r"<¦\1¦>", text), field)


class _Decision(Decision):
    def __init__(self, family: Kev, state: Tokens) -> None:
        self._family, self._state = family, state

    def logits(self, ask: Ask, groups: Sequence[Described], recurs: bool) -> Task[list[list[float]]]:
        outputs = yield from self.run(ask, (self._read(ask, options) for options in groups))
        return [[logit / self._family.temperature for logit in logits] for logits in outputs]

    def _read(self, ask: Ask, options: Described) -> Read:
        family, where, start = self._family, place(ask), len(self._state)
        if ask.type == "noul":
            options = tuple(zip(("no", "yes"), noul_criteria(ask), strict=True))
        branch, marks = [family.question, *family.tokens(family.shown(ask.instructions, where), where)], []
        for key, about in options:
            text = family.shown(about, where)
            if ask.type != "score":
                text = key if is_absent(about) else f"{key}: {text}"
            branch += family.option, *family.tokens(text, where), family.option_end
            marks.append(start + len(branch) - 1)
        layout = Marks(((*marks, start + len(branch)),))
        return family.checked(Read((self._state, (*branch, family.decide)), layout), self._state, where)


def _outline(value: Any, field: str, depth: int = 0) -> str:
    """JSON as indented lines, with scalars as Python prints them."""
    if not isinstance(value, list | dict):
        return "" if value is None else str(value)
    if depth >= MAX_DEPTH:
        raise InvalidArgumentError(f"{field} is nested deeper than this model's limit of {MAX_DEPTH} levels")
    lines = []
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        inner = _outline(item, field, depth + 1)
        if isinstance(value, list):
            lines.append(f"- {item if isinstance(item, str) else inner.lstrip()}")
        else:
            lines.append(f"{key}:\n{inner}" if isinstance(item, list | dict) else f"{key}: {inner}")
    return "\n".join("  " * depth + line for line in lines)
