"""Asks either kind of client. With a blocking one, the coroutines here and above never suspend."""

from collections.abc import Mapping

from juece.api import Api, AsyncApi, awaited
from juece.errors import UnavailableError
from juece.questions import Choice, Question
from juece.requests import as_state
from juece.results import Answer, DecideResult, Info, Result, TournamentResult, Usage
from juece.tools.wording import Wording, wording_for
from juece.values import Json

NO_TOOL = "no_tool"


class ReloadedError(UnavailableError):
    """The calls of one selection were answered by different versions of a model."""


class Asker:
    """Asks about one request. The server reads the request once, and finds it cached after that."""

    def __init__(self, client: Api | AsyncApi, request: Json, wording: Wording | None) -> None:
        self._client, self.state = client, as_state(request)
        self.wording = wording or wording_for(self.state)
        self.usage, self.model, self.fingerprint = Usage(), "", ""
        self._seen: dict[str, str] = {}  # the fingerprint of the model in each role
        self._info: Info | None = None

    async def info(self) -> Info:
        self._info = self._info or await awaited(self._client.info())
        return self._info

    async def ask(self, questions: Mapping[str, Question]) -> dict[str, Answer]:
        result: DecideResult = await awaited(self._client.decide(self.state, questions))
        self._note(result, decider=result.fingerprint)
        self.model, self.fingerprint = result.model, self.fingerprint or result.fingerprint
        return result.answers

    async def play(self, tools: Mapping[str, str], shortlist: str, alone: bool = False) -> dict[str, float]:
        """Each tool's probability, and that of "no tool". `alone` leaves out the deciding model."""
        question = Choice(self.wording.which, {**tools, NO_TOOL: self.wording.no_tool})
        model = shortlist if alone else None
        result: TournamentResult = await awaited(
            self._client.tournament(self.state, question, shortlist=shortlist, otherwise=NO_TOOL, model=model)
        )
        *models, _ = result.fingerprint.split("+")  # the decider's, the shortlist's and the method's
        self._note(result, shortlist=models[-1], **({} if alone else {"decider": models[0]}))
        self.model, self.fingerprint = result.model, result.fingerprint
        return result.ranking

    def _note(self, result: Result, **fingerprints: str) -> None:
        if any(self._seen.setdefault(role, new) != new for role, new in fingerprints.items()):
            raise ReloadedError("the model kept changing during the selection, as in a rollout")
        self.usage = Usage(
            self.usage.input_tokens + result.usage.input_tokens,
            self.usage.computed_tokens + result.usage.computed_tokens,
        )


def one_line(text: str) -> str:
    """Each option has a line of the prompt, so a line break would let a text pose as another option."""
    return " ".join(text.split())
