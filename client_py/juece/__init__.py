"""The Juece SDK: typed clients for a server of decision models."""

from juece._client.connection import Tls
from juece.api import Api, AsyncApi
from juece.async_client import AsyncClient
from juece.client import Client
from juece.errors import (
    DeadlineExceededError,
    FailedPreconditionError,
    InternalError,
    InvalidArgumentError,
    JueceError,
    NotFoundError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnauthenticatedError,
    UnavailableError,
)
from juece.questions import Choice, Item, Noul, Question, Schema, Score, Types
from juece.results import (
    Answer,
    DecideResult,
    Entity,
    ExtractResult,
    FillSlotsResult,
    Group,
    Info,
    Limits,
    Result,
    Round,
    SlotSpan,
    StreamItem,
    TournamentResult,
    Usage,
)

__all__ = [
    "Answer",
    "Api",
    "AsyncApi",
    "AsyncClient",
    "Choice",
    "Client",
    "DeadlineExceededError",
    "DecideResult",
    "Entity",
    "ExtractResult",
    "FailedPreconditionError",
    "FillSlotsResult",
    "Group",
    "Info",
    "InternalError",
    "InvalidArgumentError",
    "Item",
    "JueceError",
    "Limits",
    "NotFoundError",
    "Noul",
    "PermissionDeniedError",
    "Question",
    "ResourceExhaustedError",
    "Result",
    "Round",
    "Schema",
    "Score",
    "SlotSpan",
    "StreamItem",
    "Tls",
    "TournamentResult",
    "Types",
    "UnauthenticatedError",
    "UnavailableError",
    "Usage",
]
