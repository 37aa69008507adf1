"""`juece dialogue`. Each command imports what it needs, so that help comes at once."""

import logging
import math
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sudenmind.errors import DialogueError

if TYPE_CHECKING:
    from sudenmind.chat import Chat

FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


@click.group()
def dialogue() -> None:
    """Train and run SudenMind, a small dialogue model."""
    log = logging.getLogger("sudenmind")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


@dialogue.command()
@click.argument("data")
@click.option(
    "--output", required=True, type=click.Path(file_okay=False, path_type=Path), help="A new folder."
)
@click.option("--config", "settings", metavar="FILE|small", help="Settings that differ from the defaults.")
@click.option("--tokenizer", help="A hub id, folder or file. Without it, one is trained on the data.")
@click.option(
    "--dev",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Dialogues to evaluate on, in place of DATA's dev split or a held-out part.",
)
@click.option("--limit", type=click.IntRange(1), help="Read only the first N dialogues of each split.")
@click.option("--max-steps", type=click.IntRange(1), help="The run's length, in place of its epochs.")
@click.option("--resume", is_flag=True, help="Continue the run in the output folder.")
def train(
    data: str,
    output: Path,
    settings: str | None,
    tokenizer: str | None,
    dev: Path | None,
    limit: int | None,
    max_steps: int | None,
    resume: bool,
) -> None:
    """Train a model from scratch on DATA, ShareGPT or LCCC dialogues.

    DATA is a file, a folder, or a hub id with an optional pattern of files, as in OWNER/NAME:PATTERN.
    """
    from juece_server.model.hub import keep_to_mirror
    from sudenmind.folder import WEIGHTS, config_for
    from sudenmind.sources import load_dialogues
    from sudenmind.training import Trainer

    keep_to_mirror()
    config = config_for(output, settings, resume)
    config = config.changed(data=given(tokenizer=tokenizer), training=given(max_steps=max_steps))
    trainer = Trainer(output, config, *load_dialogues(data, dev, limit))
    try:
        best = trainer.run()
    except KeyboardInterrupt:
        click.echo("\nTo go on from the last evaluation, add --resume.", err=True)
        raise
    click.echo(f"{output / WEIGHTS} holds step {best.step:,}: dev perplexity {math.exp(best.dev_loss):,.1f}")


@dialogue.command()
@click.argument("folder", type=FOLDER)
@click.option("--temperature", type=float, help="0 always takes the likeliest token.")
@click.option("--top-k", type=int, help="Draw from this many tokens; 0 allows all.")
@click.option("--max-tokens", type=int, help="The longest reply.")
@click.option("--system", help="A system message, for a model that was trained with them.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), help="Makes the replies repeatable.")
def chat(folder: Path, system: str | None, seed: int | None, **sampling: float | None) -> None:
    """Talk to the model in FOLDER. Sampling defaults to the settings in its config.json."""
    import torch

    from sudenmind.chat import Chat
    from sudenmind.folder import load

    trained = load(folder, "cuda" if torch.cuda.is_available() else "cpu")
    config = trained.config.changed(sampling=given(**sampling))
    converse(Chat(trained._replace(config=config), system, seed))


def converse(chat: "Chat") -> None:
    """At a terminal, prompt and label. In a pipe, print only the replies."""
    you, assistant = ("You: ", "Assistant: ") if sys.stdin.isatty() else ("", "")
    if you:
        with suppress(ImportError):
            import readline  # noqa: F401 (with it, input() erases a Chinese character whole)
        click.echo("Commands: quit, clear, history")
    while True:
        try:
            text = input(you).strip()
            if text.lower() == "quit":
                return
            if text.lower() == "clear":
                chat.messages.clear()
                click.echo("The history is cleared.")
            elif text.lower() == "history":
                click.echo("\n".join(f"{role}: {said}" for role, said in chat.messages) or "No history.")
            elif text:
                click.echo(assistant, nl=False)
                for piece in chat.stream(text):
                    click.echo(piece, nl=False)
                click.echo()
        except EOFError:
            return
        except UnicodeDecodeError:
            raise DialogueError(f"the input is not {sys.stdin.encoding} text") from None
        except DialogueError as error:
            click.echo(f"Error: {error}", err=True)


@dialogue.command()
@click.argument("folder", type=FOLDER)
@click.option("--output", type=click.Path(dir_okay=False, path_type=Path), show_default="FOLDER/model.onnx")
def export(folder: Path, output: Path | None) -> None:
    """Write the model in FOLDER as ONNX."""
    from sudenmind import export
    from sudenmind.folder import load

    output = output or folder / "model.onnx"
    if output.suffix != ".onnx":  # which also protects the run's own files
        raise DialogueError(f"{output} does not end in .onnx")
    output.parent.mkdir(parents=True, exist_ok=True)
    export.export(load(folder).model, output)
    click.echo(f"Wrote {output}")
