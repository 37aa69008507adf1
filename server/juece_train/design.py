"""What kind of model a run makes: its prompt, its characters and its span head."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from juece.errors import InvalidArgumentError
from juece_server.model.checkpoint import SETTINGS, Checkpoint, read_json
from juece_server.model.config import (
    QUESTION_FIRST,
    STATE_FIRST,
    DecisionConfig,
    ExtractionConfig,
    HeadConfig,
)
from juece_server.model.errors import LoadError
from juece_server.model.families.reread import Reread
from juece_server.model.reads import Tokens
from juece_train.base import Trainable, is_nli, letter_family
from juece_train.causal.glossary import add_characters
from juece_train.schedule import Schedule
from juece_train.settings import Settings

PROMPTS = {"question-first": QUESTION_FIRST, "state-first": STATE_FIRST}


class Design(NamedTuple):
    family: Trainable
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
    nli = is_nli(base)
    if nli and (settings.glossary or settings.prompt != "auto"):
        raise InvalidArgumentError(
            "`glossary` and `prompt` are for causal models, and the base is an NLI model"
        )
    if nli and "hidden_size" not in base.config:
        raise LoadError(f"{base.name} is a {base.config.get('model_type')} model, which cannot be trained")
    usual, own = Settings(base=settings.base), base.decision.extraction if base.head else None
    if base.adapter and settings.rank != usual.rank:
        say("Training goes on from the base's adapter, which keeps its rank. For another, export it first.")
    if own and settings.head_width != usual.head_width:
        say("Training goes on from the base's span head, which keeps its width.")
    extraction = None
    if extracts:
        width = settings.head_width
        head = HeadConfig(hidden_size=base.config["hidden_size"], inner=width, out=width // 2)
        extraction = ExtractionConfig(head=own.head if own else head, echo=settings.echo and not nli)
    elif own:
        say("The records have no spans, so the model will lose the base's span head.")

    common = DecisionConfig(
        model_name=folder.resolve().name,
        max_length=settings.max_length,
        extraction=extraction,
        layers=base.decision.layers,
    )

    def knows(version: str) -> bool:
        return SETTINGS in base.present and (base.decision.prompt_version or STATE_FIRST) == version

    def made(version: str, **own_settings: object) -> Checkpoint:
        # A short run leaves the model about as sure as its base, and too few records to calibrate it anew.
        temperature = base.decision.temperature if knows(version) else 1.0
        changes = {"prompt_version": version, "temperature": temperature, **own_settings}
        return replace(base, decision=common.model_copy(update=changes), head=folder if extracts else None)

    if nli:
        # An NLI model's top layers serve only its verdict, and have forgotten what each token means.
        whole = read_json(base.config_file)["num_hidden_layers"]
        layers = min(base.decision.vector_layers or max(1, 2 * whole // 3), base.config["num_hidden_layers"])
        return Design(Reread(made(Reread.version, vector_layers=layers)), [], False)

    characters, meanings = add_characters(base, settings.glossary)
    families = {}
    for name in PROMPTS if settings.prompt == "auto" else [settings.prompt]:
        families[name] = letter_family(made(PROMPTS[name], characters=characters))
    costs = {name: schedule.cost(family) for name, family in families.items()}
    chosen, *others = sorted(costs, key=costs.__getitem__)
    against = "".join(f", against {costs[name]:,.0f} for {name}" for name in others)
    say(f"Prompt: {chosen}, at {costs[chosen]:,.0f} tokens a record{against}.")

    hints = not knows(PROMPTS[chosen])
    if hints and SETTINGS in base.present:
        say("The base was trained with the other prompt. To build on that, name it with `prompt`.")
    return Design(families[chosen], meanings, hints)
