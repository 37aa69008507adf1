"""What kind of model a run makes: its prompt, its characters and its span head."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from juece_server.model.checkpoint import Checkpoint
from juece_server.model.config import (
    QUESTION_FIRST,
    STATE_FIRST,
    DecisionConfig,
    ExtractionConfig,
    HeadConfig,
    PromptVersion,
)
from juece_server.model.prompt import Compiler
from juece_server.model.reads import Tokens
from juece_train.glossary import add_characters
from juece_train.schedule import Schedule
from juece_train.settings import Settings

PROMPTS: dict[str, PromptVersion] = {"question-first": QUESTION_FIRST, "state-first": STATE_FIRST}


class Design(NamedTuple):
    compiler: Compiler
    meanings: list[Tokens]  # of the new characters
    hints: bool  # whether the base has yet to learn this prompt


def design(
    folder: Path,
    base: Checkpoint,
    settings: Settings,
    schedule: Schedule,
    extracts: bool,
    say: Callable[[str], None],
) -> Design:
    characters, meanings = add_characters(base, settings.glossary)
    extraction = None
    if extracts:
        width, own = settings.head_width, base.decision.extraction if base.head else None
        head = HeadConfig(hidden_size=base.config["hidden_size"], inner=width, out=width // 2)
        extraction = ExtractionConfig(head=own.head if own else head, echo=settings.echo)
    elif base.head:
        say("The records have no spans, so the model will lose the base's span head.")

    compilers = {}
    for name in PROMPTS if settings.prompt == "auto" else [settings.prompt]:
        config = DecisionConfig(
            model_name=folder.resolve().name,
            prompt_version=PROMPTS[name],
            max_length=settings.max_length,
            extraction=extraction,
            characters=characters,
        )
        compilers[name] = Compiler(replace(base, decision=config, head=folder if extracts else None))
    costs = {name: schedule.cost(compiler) for name, compiler in compilers.items()}
    chosen, *others = sorted(costs, key=costs.__getitem__)
    against = "".join(f", against {costs[name]:,.0f} for {name}" for name in others)
    say(f"Prompt: {chosen}, at {costs[chosen]:,.0f} tokens a record{against}.")

    decides = ((base.adapter or base.folder) / "decision_config.json").exists()
    knows = decides and base.decision.prompt_version == PROMPTS[chosen]
    if decides and not knows:
        say("The base was trained with the other prompt. To build on that, name it with `prompt`.")
    return Design(compilers[chosen], meanings, not knows)
