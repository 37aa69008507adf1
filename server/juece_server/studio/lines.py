"""A long run answers with lines of JSON as they come: its progress, then its result."""

import json
from collections.abc import Awaitable, Callable
from typing import TypeAlias

Emit: TypeAlias = Callable[[bytes], Awaitable[None]]  # sends the page a line


def line(**fields: object) -> bytes:
    return json.dumps(fields).encode() + b"\n"
