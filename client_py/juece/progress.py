"""How far a long job has come."""

import sys
import warnings
from typing import Any

with warnings.catch_warnings(action="ignore"):  # of a notebook without widgets, which gets a bar of text
    from tqdm.auto import tqdm

LOG_SECONDS = 10


def progress(title: str, unit: str, **options: Any) -> "tqdm[Any]":
    """A bar on a terminal or in a notebook, and an occasional update in a log."""
    seconds = 0.5 if sys.stderr.isatty() or "ipykernel" in sys.modules else LOG_SECONDS
    usual: dict[str, Any] = {"mininterval": seconds, "delay": seconds, "leave": False, "smoothing": 0.05}
    return tqdm(desc=title, unit=f" {unit}", **usual | options)
