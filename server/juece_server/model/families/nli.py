"""Models of natural language inference. The state is the premise, and each option becomes a hypothesis."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from juece.requests import Ask, Described
from juece_server.model.checkpoint import Checkpoint
from juece_server.model.encoders import EncoderFamily, windows
from juece_server.model.errors import LoadError
from juece_server.model.family import Decision, place
from juece_server.model.limits import too_long
from juece_server.model.reads import Encoder, Floats, Task, Tokens
from juece_server.model.wording import is_chinese, noul_criteria, option_text

WINDOW = 256  # tokens of a long state in one premise
SMALLEST_WINDOW = 32


class Wording(NamedTuple):
    answer: str  # after the instructions
    alone: str  # if there are none
    yes: str
    no: str
    space: str
    colon: str
    stop: str


ENGLISH = Wording("The answer is ", "This example is ", "Yes", "No", " ", ": ", ".")
CHINESE = Wording("答案是", "这是", "是的", "不是", "", "：", "。")


class Nli(EncoderFamily):
    version = "nli-v1"
    trust = 0.2  # untrained, it picks among similar options much worse than an embedding does
    network = Encoder(classifies=True)

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        self.entailed, self.denied, self.neutral = _outputs(checkpoint)
        self.identity = self.version, self.positions

    @staticmethod
    def recognises(checkpoint: Checkpoint) -> bool:
        return any(name.endswith("ForSequenceClassification") for name in checkpoint.architectures)

    def decision(self, state: str, scope: str = "") -> Decision:
        return NliDecision(self, state)

    def hypotheses(self, ask: Ask) -> dict[str, str]:
        """By the options' keys."""
        return _hypotheses(ask, self.neutral is None)


class _Question(NamedTuple):
    hypotheses: dict[str, Tokens]  # by the options' keys
    premises: list[Tokens]
    logits: dict[str, float]  # so far: a tournament asks about an option again


class NliDecision(Decision):
    def __init__(self, family: Nli, state: str) -> None:
        self._family, self._state = family, family.state_tokens(state)
        self._questions: dict[str, _Question] = {}

    def windows(self, ask: Ask) -> int:
        count = len(self._question(ask).premises)
        return count if count > 1 else 0

    def logits(self, ask: Ask, groups: Sequence[Described], recurs: bool) -> Task[list[list[float]]]:
        hypotheses, parts, known = self._question(ask)
        new = sorted({key for options in groups for key, _ in options if key in hypotheses} - known.keys())
        reads = (self._family.pair(part, hypotheses[key]) for key in new for part in parts)
        if outputs := (yield from self.run(ask, reads)):
            found = np.array(outputs, np.float32).reshape(len(new), len(parts), -1)
            known.update(zip(new, self._combine(ask, found).tolist(), strict=True))
        return [[known.get(key, 0.0) for key, _ in options] for options in groups]

    def _combine(self, ask: Ask, found: Floats) -> Floats:
        """From [hypotheses, windows, labels] to a logit for each hypothesis."""
        family = self._family
        logits, against = found[..., family.entailed], found[..., family.denied]
        if family.neutral is None or (ask.type == "noul" and len(found) == 1):
            logits = logits - against
        elif ask.type == "noul":
            logits = logits - np.logaddexp(against, found[..., family.neutral])
        best: Floats = logits.max(1)  # one window that supports it is enough
        return best

    def _question(self, ask: Ask) -> _Question:
        if ask.name not in self._questions:
            family, field = self._family, f"{place(ask)}: the instructions with an option"
            texts = family.hypotheses(ask)
            hypotheses = {key: family.encode(text, field, family.positions) for key, text in texts.items()}
            longest = max(map(len, hypotheses.values()))
            room = family.positions - family.pair((), ()).length
            least = min(len(self._state), SMALLEST_WINDOW)
            if longest > room - least:
                raise too_long(field, longest, room - least)
            self._questions[ask.name] = _Question(hypotheses, premises(self._state, room - longest), {})
        return self._questions[ask.name]


def premises(state: Tokens, room: int) -> list[Tokens]:
    """The whole state if it fits, and otherwise short windows of it."""
    return windows(state, room if len(state) <= room else min(room, WINDOW))


def _hypotheses(ask: Ask, two_labels: bool) -> dict[str, str]:
    words, asked = CHINESE if is_chinese(ask) else ENGLISH, ask.instructions.strip()

    def sentence(text: str) -> str:
        text = text.strip()
        return f"{asked}{words.space}{text}{'' if text[-1] in '.!?。！？' else words.stop}".lstrip()

    if ask.type != "noul":
        start = words.answer if asked else words.alone
        return {key: sentence(start + option_text(ask, key, about)) for key, about in ask.options}
    no, yes = noul_criteria(ask)
    hypotheses = {"true": sentence(words.yes + (yes and words.colon + yes))}
    # A model with three labels can contradict the yes. With two, "not entailed" is true of most texts.
    if no or two_labels:
        hypotheses["false"] = sentence(words.no + (no and words.colon + no))
    return hypotheses


def _outputs(checkpoint: Checkpoint) -> tuple[int, int, int | None]:
    """Which output means entailed, which contradicted or not entailed, and which neutral."""
    labels = checkpoint.config.get("id2label") or {0: "LABEL_0", 1: "LABEL_1"}
    meanings = (r"entail\w*", r"contradict\w*|no[nt][ _-]?entail\w*", "neutral")[: max(len(labels), 2)]
    found = [
        [int(number) for number, label in labels.items() if re.fullmatch(meaning, str(label), re.IGNORECASE)]
        for meaning in meanings
    ]
    if len(labels) > 3 or not all(found):
        some = ", ".join(map(str, [*labels.values()][:5]))
        raise LoadError(
            f"{checkpoint.name} is a classifier whose labels are {some}. "
            "Juece takes only NLI models, whose id2label in config.json names entailment, neutral and "
            "contradiction, or entailment and not_entailment"
        )
    return found[0][0], found[1][0], found[2][0] if len(found) == 3 else None
