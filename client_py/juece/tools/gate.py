"""Whether a tool may be called."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Literal, TypeAlias

from juece.errors import FailedPreconditionError
from juece.questions import Choice, Noul, Question
from juece.results import Answer, Usage
from juece.routing.policies import check_share
from juece.tools.asker import Asker, one_line
from juece.tools.ranking import Match, Ranking
from juece.tools.stated import unstated
from juece.tools.tool import TIERS, Tier, Tool
from juece.tools.wording import Wording
from juece.values import Json, quote, show

Outcome: TypeAlias = Literal["call", "ask_back", "confirm", "no_tool"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Gate:
    """The confidence that each tier needs, and the probability above which a parameter counts as missing."""

    read: float = 0.40
    write: float = 0.65
    money: float = 0.85
    ask_back: float = 0.70

    def __post_init__(self) -> None:
        for threshold in fields(self):
            check_share(getattr(self, threshold.name), threshold.name)


@dataclass(frozen=True, slots=True, kw_only=True)
class Selection:
    outcome: Outcome
    tool: Tool | None  # None if the outcome is "no_tool"
    tier: Tier | None  # the stricter of the declared tier and the model's
    missing: tuple[str, ...]  # the parameters to ask the user for
    unstated: tuple[str, ...] = ()  # a `money` call's arguments whose values are not in the request
    confidence: float  # in the tool, or in "no tool"
    ranking: tuple[Match, ...]  # every tool, the likeliest first
    answers: dict[str, Answer]  # "tool", and for a chosen tool "risk", each "missing NAME" and "arguments"
    usage: Usage
    model: str
    fingerprint: str


@dataclass(frozen=True, slots=True)
class ToolCall:
    tool: Tool
    arguments: Mapping[str, Json]


async def judge(asker: Asker, ranking: Ranking, gate: Gate, call: ToolCall | None = None) -> Selection:
    """Judge a call that an agent has written or, without one, the likeliest tool."""
    if "shortlist" in (info := await asker.info()).abilities:
        raise FailedPreconditionError(
            f"{quote(info.model)} is an embedding model, which can only rank tools. To judge a call, give "
            "the client a deciding model, and name this one as the selector's `shortlist`"
        )
    likeliest = ranking.matches[0].tool if ranking.found else None
    tool = call.tool if call else likeliest
    answers, confidence = {"tool": ranking.answer}, ranking.answer.confidence
    outcome: Outcome = "no_tool"
    tier: Tier | None = None
    missing: tuple[str, ...] = ()
    strays: tuple[str, ...] = ()
    if tool:
        answers |= await asker.ask(_questions(tool, call, asker.wording))
        judged = answers["risk"].choice
        tier = TIERS[max(TIERS.index(judged), TIERS.index(tool.tier or "read"))]
        missing = tuple(
            name
            for name in tool.required
            if answers[f"missing {name}"].noul > gate.ask_back or (call and name not in call.arguments)
        )
        if call and tier == "money":
            strays = unstated(call.arguments, asker.state)
        fits = tool is likeliest and not strays
        if not fits:
            confidence = 0.0
        elif "arguments" in answers:
            confidence = min(confidence, 1 - answers["arguments"].noul)
        # Both bars count, so the model's judgement cannot lower the declared one, however they are set.
        cleared = tool.tier and confidence >= max(getattr(gate, judged), getattr(gate, tool.tier))
        outcome = "ask_back" if missing else "call" if cleared and fits else "confirm"
    return Selection(
        outcome=outcome,
        tool=tool,
        tier=tier,
        missing=missing,
        unstated=strays,
        confidence=confidence,
        ranking=ranking.matches,
        answers=answers,
        usage=asker.usage,
        model=asker.model,
        fingerprint=asker.fingerprint,
    )


def _questions(tool: Tool, call: ToolCall | None, wording: Wording) -> dict[str, Question]:
    """All of them begin with the tool, so the server reads its description once."""
    lead = f"{wording.tool}{_described(tool.name, tool.description)}\n"
    questions: dict[str, Question] = {}
    if call and call.arguments:
        lead += f"{wording.arguments}{one_line(show(dict(call.arguments), 'arguments'))}\n"
        questions["arguments"] = Noul(
            lead + wording.astray + one_line(tool.name),
            {"false": wording.faithful, "true": wording.unfaithful},
        )
    questions["risk"] = Choice(lead + wording.risk, {tier: getattr(wording, tier) for tier in TIERS})
    for name, about in tool.required.items():
        questions[f"missing {name}"] = Noul(
            lead + wording.missing + _described(name, about), {"false": wording.given, "true": wording.absent}
        )
    return questions


def _described(name: str, description: str) -> str:
    return one_line(f"{name} — {description}" if description else name)
