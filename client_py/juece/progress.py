"""How far a long job has come."""

import sys
from typing import Any

from tqdm import tqdm

LOG_SECONDS = 10


def progress(title: str, unit: str, **options: Any) -> "tqdm[Any]":
    """A bar on a terminal, and an occasional update in a log."""
    seconds = 0.5 if sys.stderr.isatty() else LOG_SECONDS
    usual: dict[str, Any] = {"mininterval": seconds, "delay": seconds, "leave": False, "smoothing": 0.05}
    return tqdm(desc=title, unit=f" {unit}", **usual | options)
