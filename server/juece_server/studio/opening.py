"""A task file, in the form in which the Playground edits it."""

from pathlib import Path
from typing import Any

from juece.errors import InvalidArgumentError
from juece.requests import Ask, as_types
from juece.task_file import load_task
from juece.values import JsonText
from juece_server.studio.snippets import own_options


def as_draft(path: Path) -> dict[str, Any]:
    task = load_task(path)
    if task.subject:
        raise InvalidArgumentError("a task with a subject can be evaluated, but not edited")
    texts = (text for ask in task.asks for text in (ask.instructions, *dict(ask.options).values()))
    return {
        "kind": "tournament" if task.tournament is not None else "decide" if task.questions else "extract",
        "questions": [
            {"name": ask.name, "type": ask.type, "instructions": ask.instructions, "options": _rows(ask)}
            for ask in task.asks
        ],
        "values": sorted({text for text in texts if isinstance(text, JsonText)}),
        "types": as_types(task.types or ()),
        "threshold": task.threshold,
        "orders": task.orders,
        **(task.tournament or {}),
    }


def _rows(ask: Ask) -> list[tuple[str, ...]]:
    match ask.type:
        case "noul":
            return [(key, own_options(ask).get(key, "")) for key, _ in ask.options]
        case "score" if not ask.has_values:
            return [("", about) for _, about in ask.options]
        case "tags":
            return [(key, about, str(dict(ask.thresholds).get(key, ""))) for key, about in ask.options]
    return list(ask.options)
