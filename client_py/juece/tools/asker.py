"""Asks either kind of client. With a blocking one, the coroutines here and above never suspend."""

import inspect
from collections.abc import Awaitable, Mapping
from typing import TypeVar

from juece.api import Api, AsyncApi
from juece.questions import Question
from juece.requests import as_state
from juece.results import Answer, DecideResult, Info, Usage
from juece.tools.wording import Wording, wording_for
from juece.values import Json

T = TypeVar("T")


class Asker:
    """Asks about one request. The server reads the request once, and finds it cached after that."""

    def __init__(self, client: Api | AsyncApi, request: Json, wording: Wording | None) -> None:
        self._client, self.state = client, as_state(request)
        self.wording = wording or wording_for(self.state)
        self.usage, self.model, self.fingerprint = Usage(), "", ""

    async def info(self) -> Info:
        return await _reply(self._client.info())

    async def ask(self, questions: Mapping[str, Question]) -> dict[str, Answer]:
        result: DecideResult = await _reply(self._client.decide(self.state, questions))
        self.model, self.fingerprint = result.model, result.fingerprint
        self.usage = Usage(
            self.usage.input_tokens + result.usage.input_tokens,
            self.usage.computed_tokens + result.usage.computed_tokens,
        )
        return result.answers


async def _reply(reply: Awaitable[T] | T) -> T:
    return await reply if inspect.isawaitable(reply) else reply


def one_line(text: str) -> str:
    """Each option has a line of the prompt, so a line break would let a text pose as another option."""
    return " ".join(text.split())
