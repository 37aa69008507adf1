"""A model as an operator names it, and once the front has opened its files."""

from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from juece_server.engines.loading import Setup
from juece_server.model.checkpoint import DEFAULT_MODEL


@dataclass(frozen=True)
class Source:
    model: str | Path = DEFAULT_MODEL
    adapter: str | Path | None = None
    revision: str | None = None
    engine: str = "auto"
    precision: str = "auto"
    shared: bool | None = None  # whether it runs on a shared base; None: if another model has the same


class Opened(NamedTuple):
    source: Source
    setup: Setup
    digest: Future[str]  # taken while local workers load
