"""The prompt compiler, for both prompt versions. docs/models.md shows them."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, chain
from string import ascii_uppercase

from juece.errors import InvalidArgumentError
from juece.requests import Described
from juece_server.model.checkpoint import Checkpoint
from juece_server.model.config import QUESTION_FIRST
from juece_server.model.errors import LoadError
from juece_server.model.reads import Read, SpanLayout, Tokens, common_length
from juece_server.model.tokenizer import LONG_TEXT, Tokenizer

MAX_EXTRACTION_TOKENS = 4096
UNIT = re.compile(r"[A-Za-z]+|[0-9]+|.", re.DOTALL)

_STATE, _QUESTION, _OPTIONS, _END = (
    "待判断的上下文：\n",
    "问题：\n",
    "候选项：\n",
    "\n只返回候选项对应的字母。",
)
_TURN, _TYPES, _TEXT, _ECHO = (
    "<|im_start|>",
    "user\n从文本中找出下列类型的实体。\n实体类型：\n",
    "文本：\n",
    "\n逐字定位：\n",
)
_BEFORE_LETTER, _AFTER_LETTER = " (", ")\n"


def too_long(what: str, size: int | str, limit: int) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"{what} has {size:{',' if isinstance(size, int) else ''}} tokens; the limit is {limit:,}"
    )


def option_line(key: str, about: str) -> str:
    """An option as the question-first prompt shows it."""
    name = key.replace("_", " ")
    return name if about in ("", "null", key, name) else f"{name}: {about}"


class Compiler:
    """Turns requests into reads, for one checkpoint."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.config = checkpoint.decision
        self.max_length = checkpoint.max_length
        self.extracts = checkpoint.head is not None
        self.question_first = self.config.prompt_version == QUESTION_FIRST
        self.tokenizer = Tokenizer(checkpoint.folder, self.config.characters)
        self.letters = [self.tokenizer.letter(letter) for letter in ascii_uppercase]
        if self.extracts and not self.question_first and _TURN not in self.tokenizer.controls:
            raise LoadError(f"the model has a span head, but its tokenizer has no {_TURN}")
        # Questions and units repeat from request to request.
        self._recent = lru_cache(512)(self.tokenizer.encode)
        self._unit = lru_cache(16384)(self.tokenizer.encode)
        self.question = lru_cache(256)(self._question)
        # Nearly every tokenizer starts a new token at a heading, so sections can be encoded once each.
        sections = ("a\n\n", f"{_QUESTION}b?\n\n", f"{_OPTIONS}A")
        apart = self.section(sections[0], _QUESTION, "") + self.section(sections[1], _OPTIONS, "")
        self.sectioned = apart + self._recent(sections[2]) == self._recent("".join(sections))

    def encode(self, text: str, field: str, limit: int | None = None) -> Tokens:
        if len(text) < LONG_TEXT:
            return self._recent(text)
        limit = limit or self.max_length
        if self.tokenizer.exceeds(text, limit):
            raise too_long(f"{field}, at about {len(text):,} characters,", f"more than {limit:,}", limit)
        return self.tokenizer.encode(text)

    def section(self, text: str, next_heading: str, field: str) -> Tokens:
        """The text's tokens when that heading follows, which can change how its last characters merge."""
        return self.encode(text + next_heading, field)[: -len(self._recent(next_heading))]

    def extraction(self, types: Described) -> "ExtractionPrompts":
        return ExtractionPrompts(self, types)

    def decision(self, state: str) -> "StateFirst | QuestionFirst":
        return QuestionFirst(self, state) if self.question_first else StateFirst(self, state)

    def units(self, units: Sequence[str]) -> list[Tokens]:
        if not self.question_first:
            return list(map(self._unit, units))
        # A space joins the unit after it, as in running text. English then takes half as many tokens.
        pieces = list(units)
        for index in range(1, len(units)):
            if units[index - 1] == " " and not units[index].isspace():
                pieces[index - 1 : index + 1] = "", f" {units[index]}"
        return list(map(self._unit, pieces))

    def _question(self, instructions: str, options: Described, where: str) -> tuple[Tokens, int]:
        """What precedes the state in a question-first prompt, and where its options start."""
        asked = self.tokenizer.opening[:1] + self.encode(f"{instructions}\n\n", f"{where}: instructions")
        lines: list[int] = []
        for letter, (key, about) in zip(self.letters, options, strict=False):
            lines += self.encode(option_line(key, about), f"{where}: criteria")
            lines += (*self._recent(_BEFORE_LETTER), letter, *self._recent(_AFTER_LETTER))
            if (size := len(asked) + len(lines)) > self.max_length:
                raise too_long(f"{where}: the prompt", f"more than {size - 1:,}", self.max_length)
        return (*asked, *lines), len(asked)


class QuestionFirst:
    """The prompts for questions on one state. Each shares its beginning with those of other states.

    An option is followed by its letter, and so is the state: the model has only to continue the pattern.
    """

    def __init__(self, compiler: Compiler, state: str) -> None:
        self._compiler = compiler
        self._tail = compiler.encode(state, "state") + compiler.encode(_BEFORE_LETTER, "")

    def read(self, instructions: str, options: Described, where: str, recurs: bool = True) -> Read:
        """Unless the same options will be put to other states, only the instructions are worth keeping."""
        head, start = self._compiler.question(instructions, options, where)
        read = Read((head, self._tail) if recurs else (head[:start], head[start:], self._tail))
        return _checked(read, len(self._tail), self._compiler, where)

    @staticmethod
    def own_tokens(read: Read) -> int:
        """Those that the state's other reads do not share, but for a few."""
        return read.length


class StateFirst:
    """The prompts for questions on one state. They share its tokens."""

    def __init__(self, compiler: Compiler, state: str) -> None:
        self._compiler, self._tokenizer = compiler, compiler.tokenizer
        self._state = f"{self._tokenizer.lead}{_STATE}{state}\n\n"
        self._head = self._tokenizer.opening + compiler.section(self._state, _QUESTION, "state")
        self._instructions: dict[str, Tokens] = {}

    def read(self, instructions: str, options: Described, where: str, recurs: bool = True) -> Read:
        compiler, tokenizer = self._compiler, self._tokenizer
        lines = (
            f"{letter}: {key} — {about}"
            for letter, (key, about) in zip(ascii_uppercase, options, strict=False)
        )
        question = f"{_QUESTION}{instructions}\n\n"
        listed = _OPTIONS + "\n".join(lines) + _END + tokenizer.trail
        if compiler.sectioned:
            if instructions not in self._instructions:
                self._instructions[instructions] = compiler.section(
                    question, _OPTIONS, f"{where}: instructions"
                )
            tail = compiler.encode(listed, f"{where}: criteria") + tokenizer.closing
            read = Read((self._head, self._instructions[instructions], tail))
        else:
            text = self._state + question + listed
            whole = tokenizer.opening + compiler.encode(text, f"{where}: the prompt") + tokenizer.closing
            shared = max(common_length(self._head, whole), 1)
            read = Read((self._head if shared == len(self._head) else whole[:shared], whole[shared:]))
        return _checked(read, len(self._head), compiler, where)

    @staticmethod
    def own_tokens(read: Read) -> int:
        return len(read.pieces[-1])


def _checked(read: Read, state: int, compiler: Compiler, where: str) -> Read:
    if read.length > compiler.max_length:
        what = f"{where}: the prompt, with {state:,} tokens of state,"
        raise too_long(what, read.length, compiler.max_length)
    return read


class ExtractionPrompts:
    """The sequences for finding one set of types in several texts. They share the types' tokens."""

    def __init__(self, compiler: Compiler, types: Described) -> None:
        self._compiler = compiler
        tokenizer = compiler.tokenizer
        if compiler.question_first:
            head, bullet, colon, end, self._echo = list(tokenizer.opening[:1]), "", ": ", "\n", "\n"
        else:
            head = [tokenizer.controls[_TURN], *self._encode(_TYPES)]
            bullet, colon, end, self._echo = "- ", "：", _TEXT, _ECHO
        labels = []
        for name, description in types:
            head += self._encode(bullet)
            label = self._encode(f"{name}{colon}{description}" if description else name)
            labels.append((len(head), len(head) + len(label)))
            head += label + self._encode("\n")
            if len(head) > MAX_EXTRACTION_TOKENS:
                raise too_long("types: the list", f"more than {len(head) - 1:,}", MAX_EXTRACTION_TOKENS)
        self._head, self._labels = (*head, *self._encode(end)), tuple(labels)

    def read(self, units: Sequence[str]) -> Read:
        extraction = self._compiler.config.extraction
        echoes = extraction and extraction.echo
        echo = self._encode("".join(units)) + self._encode(self._echo) if echoes else ()
        tokens = self._compiler.units(units)
        bounds = tuple(accumulate(map(len, tokens), initial=len(self._head) + len(echo)))
        limit = min(MAX_EXTRACTION_TOKENS, self._compiler.max_length)
        if bounds[-1] > limit:
            raise too_long(
                f"text: the sequence, with {len(self._head):,} tokens of types,", bounds[-1], limit
            )
        following = bounds[1:-1]
        if self._compiler.question_first:  # the next unit's last token: its first may be just one byte of it
            ends = bounds[2:]
            following = tuple(max(start, end - 1) for start, end in zip(following, ends, strict=True))
        blank = tuple(unit.isspace() for unit in units)
        layout = SpanLayout(self._labels, bounds, blank, (*following, bounds[-1] - 1))
        return Read((self._head, echo + tuple(chain.from_iterable(tokens))), layout)

    def _encode(self, text: str) -> Tokens:
        return self._compiler.encode(text, "types", MAX_EXTRACTION_TOKENS)
