"""Render a checkpoint's chat template, in a sandbox and without transformers."""

import json
import re
from datetime import date
from pathlib import Path
from typing import NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from juece_server.model.checkpoint import read_optional, require
from juece_server.model.errors import LoadError

_MESSAGE = "juece0message0juece"
# Some templates print the date. A fixed one keeps answers the same from day to day.
_TODAY = date(2026, 1, 1)


def has_template(folder: Path) -> bool:
    settings = read_optional(folder / "tokenizer_config.json")
    return "chat_template" in settings or (folder / "chat_template.jinja").exists()


def chat_frame(folder: Path) -> tuple[str, str]:
    """What the template puts before and after a lone user message, with thinking off."""
    settings, template_file = read_optional(folder / "tokenizer_config.json"), folder / "chat_template.jinja"
    template = settings.get("chat_template")
    if template_file.exists() or not template:
        template = require(template_file).read_text("utf-8", "replace")
    elif isinstance(template, list):
        template = next((named["template"] for named in template if named["name"] == "default"), "")
    tokens = {
        name: value["content"] if isinstance(value, dict) else value
        for name, value in settings.items()
        if name.endswith("_token") and value
    }
    jinja = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    jinja.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
    try:
        # The `generation` tags only mark an assistant's words for training.
        rendered = jinja.from_string(
            re.sub(r"(\{%-?\s*(?:end)?)generation(?=\s*-?%\})", r"\1with", template)
        ).render(
            messages=[{"role": "user", "content": _MESSAGE}],
            add_generation_prompt=True,
            enable_thinking=False,
            tools=None,
            documents=None,
            raise_exception=_refuse,
            strftime_now=_TODAY.strftime,
            **tokens,
        )
    except TemplateError as error:
        raise LoadError(f"{folder}: the chat template fails: {error}") from error
    if rendered.count(_MESSAGE) != 1:
        raise LoadError(f"{folder}: the chat template does not show the user's message exactly once")
    before, _, after = rendered.partition(_MESSAGE)
    return before, after


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
