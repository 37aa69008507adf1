"""The Chinese Decision models. Each question is one user turn, and those on a state share its tokens."""

from string import ascii_uppercase

from juece.requests import Described
from juece_server.model.checkpoint import SETTINGS, Checkpoint
from juece_server.model.config import STATE_FIRST
from juece_server.model.errors import LoadError
from juece_server.model.extraction import TypesFirst, Wording
from juece_server.model.letters import LetterDecision, LetterFamily, after
from juece_server.model.reads import Read, Tokens

_STATE, _QUESTION, _OPTIONS = "待判断的上下文：\n", "问题：\n", "候选项：\n"
_END = "\n只返回候选项对应的字母。"
_TURN, _TYPES = "<|im_start|>", "user\n从文本中找出下列类型的实体。\n实体类型：\n"


class StateFirst(LetterFamily):
    version = STATE_FIRST

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        if self.extracts and _TURN not in self.tokenizer.controls:
            raise LoadError(f"the model has a span head, but its tokenizer has no {_TURN}")
        self.sectioned = self.splits_at(_QUESTION, _OPTIONS)

    @staticmethod
    def recognises(checkpoint: Checkpoint) -> bool:
        return bool(checkpoint.adapter) or SETTINGS in checkpoint.present

    def decision(self, state: str, scope: str = "") -> LetterDecision:
        return _Decision(self, state)

    def extraction(self, types: Described) -> TypesFirst:
        opening = (self.tokenizer.controls[_TURN], *self.encode(_TYPES, "types"))
        return TypesFirst(self, types, Wording(opening, "- ", "：", "文本：\n", "\n逐字定位：\n"), self.unit)


class _Decision(LetterDecision):
    def __init__(self, family: StateFirst, state: str) -> None:
        self._family, self._tokenizer = family, family.tokenizer
        self._state = f"{self._tokenizer.lead}{_STATE}{state}\n\n"
        self._head = self._tokenizer.opening + family.section(self._state, _QUESTION, "state")
        self._instructions: dict[str, Tokens] = {}

    def read(self, instructions: str, options: Described, where: str, recurs: bool = True) -> Read:
        family, tokenizer = self._family, self._tokenizer
        lines = (
            f"{letter}: {key} — {about}"
            for letter, (key, about) in zip(ascii_uppercase, options, strict=False)
        )
        question = f"{_QUESTION}{instructions}\n\n"
        listed = _OPTIONS + "\n".join(lines) + _END + tokenizer.trail
        if family.sectioned:
            if instructions not in self._instructions:
                self._instructions[instructions] = family.section(
                    question, _OPTIONS, f"{where}: instructions"
                )
            tail = family.encode(listed, f"{where}: criteria") + tokenizer.closing
            read = Read((self._head, self._instructions[instructions], tail))
        else:
            text = family.encode(self._state + question + listed, f"{where}: the prompt")
            read = after(self._head, tokenizer.opening + text + tokenizer.closing)
        return family.checked(read, self._head, where)
