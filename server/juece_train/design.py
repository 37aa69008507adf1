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
    base_knows: bool  # whether the base was trained on this prompt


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

    def made(**settings: object) -> Checkpoint:
        return replace(base, decision=common.model_copy(update=settings), head=folder if extracts else None)

    if nli:
        # An NLI model's top layers serve only its verdict, and have forgotten what each token means.
        whole = read_json(base.config_file)["num_hidden_layers"]
        layers = min(base.decision.vector_layers or max(1, 2 * whole // 3), base.config["num_hidden_layers"])
        family = Reread(made(prompt_version=Reread.version, vector_layers=layers))
        return Design(family, [], base.decision.prompt_version == Reread.version)

    characters, meanings = add_characters(base, settings.glossary)
    families = {}
    for name in PROMPTS if settings.prompt == "auto" else [settings.prompt]:
        families[name] = letter_family(made(prompt_version=PROMPTS[name], characters=characters))
    costs = {name: schedule.cost(family) for name, family in families.items()}
    chosen, *others = sorted(costs, key=costs.__getitem__)
    against = "".join(f", against {costs[name]:,.0f} for {name}" for name in others)
    say(f"Prompt: {chosen}, at {costs[chosen]:,.0f} tokens a record{against}.")

    decides = SETTINGS in base.present
    knows = decides and (base.decision.prompt_version or STATE_FIRST) == PROMPTS[chosen]
    if decides and not knows:
        say("The base was trained with the other prompt. To build on that, name it with `prompt`.")
    return Design(families[chosen], meanings, knows)
