"""A model as an operator names it."""

from dataclasses import dataclass
from pathlib import Path

from juece_server.model.checkpoint import DEFAULT_MODEL


@dataclass(frozen=True)
class Source:
    model: str | Path = DEFAULT_MODEL
    adapter: str | Path | None = None
    revision: str | None = None
    engine: str = "auto"
    precision: str = "auto"
    shared: bool | None = None  # whether it runs on a shared base; None: if another model has the same
