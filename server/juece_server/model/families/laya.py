"""laya: an encoder reads a question with the state, and a head scores a mask before each option."""

from collections.abc import Sequence
from itertools import accumulate, chain, islice
from typing import Literal

import numpy as np
from pydantic import BaseModel, FiniteFloat, NonNegativeInt, PositiveInt

from juece.requests import KEEP, Ask, Described
from juece_server.model.checkpoint import Checkpoint, FolderLayout, read_optional, read_settings, require
from juece_server.model.encoders import EncoderFamily, network_positions, windows
from juece_server.model.errors import LoadError
from juece_server.model.family import Decision, place
from juece_server.model.limits import too_long
from juece_server.model.reads import Encoder, Read, Task, Tokens, Whole
from juece_server.model.wording import noul_criteria

AGENT_SETTINGS = "rl_agent_config.json"
TYPES = ("choice", "score", "noul")  # in the order of the head's embedding, and of the temperatures
COLDEST, HOTTEST = 0.5, 5.0
SMALLEST_WINDOW = 32
_UNDESCRIBED = "no, the statement does not hold", "yes, the statement holds"
_BUCKETS = {2: "2", 5: "3-5", 10: "6-10"}  # by the most options in each
# About its training, and the head for escalating, which Juece does not run.
NOTES = (
    *("encoder", "model_name", "training", "fine_tuned", "amp_dtype", "gradient_checkpointing"),
    *("local_training", "max_tokens_per_batch", "max_prefixes", "act_costs", "cost_wrong_act"),
)


class Settings(BaseModel, frozen=True, extra="forbid"):
    head_layers: NonNegativeInt
    max_len: PositiveInt = 512  # tokens in a row
    head_max_len: PositiveInt = 192  # those of them that are meant for the question
    temperature: tuple[FiniteFloat, FiniteFloat, FiniteFloat] = (1.0, 1.0, 1.0)
    temperature_by_options: dict[str, FiniteFloat] = {}
    option_layout: Literal["sequential"] = "sequential"


class Laya(EncoderFamily):
    version = "laya-v1"
    layout = FolderLayout((AGENT_SETTINGS,), "encoder/config.json", "tokenizer")
    trainable = False

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.settings = read_settings(require(checkpoint.folder / AGENT_SETTINGS), Settings, NOTES)
        super().__init__(checkpoint)
        self.positions = min(self.settings.max_len, network_positions(checkpoint))
        names = [self._special(checkpoint, role) for role in ("cls_token", "sep_token", "mask_token")]
        self.start, self.separator, self.mask = (self.tokenizer.controls[name] for name in names)
        self._mask_text = names[-1]
        self.network = Encoder(classifies=False, scorer_layers=self.settings.head_layers)
        self.identity = self.version, self.settings.model_dump(), names

    @staticmethod
    def recognises(checkpoint: Checkpoint) -> bool:
        return (checkpoint.folder / AGENT_SETTINGS).exists()

    def decision(self, state: str, scope: str = "") -> Decision:
        return _Decision(self, self.state_tokens(self.shown(state, "state")))

    def shown(self, text: str, field: str) -> str:
        return self.spaced(text, field).replace(self._mask_text, " ")

    def temperature(self, kind: str, options: int) -> float:
        bucket = next((name for most, name in _BUCKETS.items() if options <= most), "11+")
        default = self.settings.temperature[TYPES.index(kind)]
        given = self.settings.temperature_by_options.get(f"{kind}:{bucket}", default)
        return min(max(given, COLDEST), HOTTEST)

    def _special(self, checkpoint: Checkpoint, role: str) -> str:
        folder = checkpoint.tokenizer_folder
        named = read_optional(folder / "special_tokens_map.json")
        named |= read_optional(folder / "tokenizer_config.json")
        token = named.get(role, "")
        content: str = token["content"] if isinstance(token, dict) else token
        if content not in self.tokenizer.controls:
            raise LoadError(f"{folder / 'tokenizer_config.json'} names no {role} among the special tokens")
        return content


class _Decision(Decision):
    def __init__(self, family: Laya, state: Tokens) -> None:
        self._family, self._state = family, state
        self._questions: dict[str, tuple[Tokens, dict[str, Tokens]]] = {}
        self._windows: dict[str, int] = {}

    def windows(self, ask: Ask) -> int:
        return self._windows.get(ask.name, 0)

    def group_size(self, ask: Ask) -> int | None:
        """Options may pass their share of a row if the state leaves them room. Its library cuts them."""
        if ask.type != "choice":
            return None
        family, (opening, options) = self._family, self._question(ask)
        room = max(family.settings.head_max_len + 1, family.positions - len(self._state) - 2) - len(opening)
        longest_first = sorted(map(len, options.values()), reverse=True)
        fitting = sum(total <= room for total in accumulate(longest_first))
        return max(fitting, 2 * KEEP) if fitting < len(options) else None

    def logits(self, ask: Ask, groups: Sequence[Described], recurs: bool) -> Task[list[list[float]]]:
        counts: list[int] = []  # of each group's rows, which are made lazily
        reads = (row for group in groups for row in self._rows(ask, group, counts))
        outputs = iter((yield from self.run(ask, reads)))
        results = []
        for options, count in zip(groups, counts, strict=True):
            rows = np.array([*islice(outputs, count)]) / self._family.temperature(ask.type, len(options))
            # As its library reads a long text: the window most for a yes, or else the surest one.
            best = rows[:, 1] if ask.type == "noul" else rows.max(1)
            results.append(rows[np.argmax(best - np.logaddexp.reduce(rows, 1))].tolist())
        return results

    def _rows(self, ask: Ask, group: Described, counts: list[int]) -> list[Read]:
        """One for each window of the state."""
        family, (opening, options) = self._family, self._question(ask)
        listed = [options[key] for key, _ in group]
        head = (*opening, *chain.from_iterable(listed), family.separator)
        most = family.positions - 1 - min(len(self._state), SMALLEST_WINDOW)
        if len(head) > most:
            raise too_long(f"{place(ask)}: the instructions with {len(group)} options", len(head), most)
        marks = tuple(accumulate(map(len, listed[:-1]), initial=len(opening)))
        whole = Whole("logits", marks=marks, kind=TYPES.index(ask.type))
        parts = windows(self._state, family.positions - 1 - len(head))
        counts.append(len(parts))
        if len(parts) > 1:
            self._windows[ask.name] = max(self.windows(ask), len(parts))
        return [Read(((*head, *part, family.separator),), None, whole) for part in parts]

    def _question(self, ask: Ask) -> tuple[Tokens, dict[str, Tokens]]:
        """What comes before the options, and each of them by its key."""
        if ask.name not in self._questions:
            family, where = self._family, place(ask)

            def encode(text: str, field: str) -> Tokens:
                return family.encode(family.shown(text, field), f"{where}: {field}", family.positions)

            asked = encode(f"{ask.type} question: {family.spaced(ask.instructions, where)}", "instructions")
            texts = zip(ask.options, _options(ask, family), strict=True)
            options = {key: (family.mask, *encode(f" {text}", "criteria")) for (key, _), text in texts}
            self._questions[ask.name] = (family.start, *asked, family.separator), options
        return self._questions[ask.name]


def _options(ask: Ask, family: Laya) -> list[str]:
    options, where = ask.options, place(ask)
    if ask.type == "score":
        return [f"level {key}: {family.spaced(about, where)}" for key, about in options]
    if ask.type == "noul":
        no, yes = noul_criteria(ask)
        options = ("false", no or _UNDESCRIBED[0]), ("true", yes or _UNDESCRIBED[1])
    return [family.described(key, about, where) for key, about in options]
