"""The Juece SDK: typed clients for a server of decision models."""

from typing import TYPE_CHECKING

from juece._client.channels import Tls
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
from juece.questions import Choice, Item, Noul, Question, Schema, Score, Tags, Types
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
from juece.values import Json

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
    "Json",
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
    "Tags",
    "Tls",
    "TournamentResult",
    "Types",
    "UnauthenticatedError",
    "UnavailableError",
    "Usage",
]

if TYPE_CHECKING:
    from juece.frames import evaluate as evaluate
    from juece.frames import label as label
else:

    def __getattr__(name):
        """`label` and `evaluate` need the `data` extra, so they are imported on first use."""
        if name not in ("label", "evaluate"):
            raise AttributeError(f"module 'juece' has no attribute {name!r}")
        try:
            from juece import frames
        except ModuleNotFoundError as error:
            raise ImportError(f"juece.{name} needs the 'data' extra ({error.name} is missing)") from None
        return getattr(frames, name)
