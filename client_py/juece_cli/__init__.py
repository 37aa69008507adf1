"""The `juece` command. A subcommand is imported only when it runs."""

import io
import logging
import pkgutil
import sys
from typing import Any, NamedTuple

import click

from juece.errors import JueceError
from juece_cli.terminal import Notes, with_flags
from juece_server import LoadError
from sudenmind.errors import DialogueError


class Entry(NamedTuple):
    path: str
    summary: str
    extras: tuple[str, ...] = ("data",)  # any one of them brings its imports


COMMANDS = {
    "serve": Entry("juece_cli.serve:serve", "Serve a model over gRPC.", ("torch", "gguf")),
    "decide": Entry("juece_cli.decide:decide", "Ask a running server, and draw the probabilities."),
    "info": Entry("juece_cli.info:info", "List a running server's models, and describe one."),
    "mcp": Entry("juece_cli.mcp:mcp", "Offer a model to MCP clients.", ("mcp",)),
    "label": Entry("juece_cli.label:label", "Add answers to every row of a file."),
    "review": Entry("juece_cli.review:review", "Write a sheet of rows for people to label."),
    "eval": Entry("juece_cli.evaluate:evaluate", "Score a model on labelled rows."),
    "thresholds": Entry("juece_cli.thresholds:thresholds", "Certify which answers need no review."),
    "fit": Entry("juece_cli.fit:fit", "Fit a model to labelled rows, in seconds.", ("train",)),
    "train": Entry("juece_cli.train:train", "Train a model on labelled rows.", ("train",)),
    "calibrate": Entry("juece_cli.train:calibrate", "Fit a model's temperature.", ("train",)),
    "export": Entry("juece_cli.train:export", "Merge a trained model, or write it as GGUF.", ("train",)),
    "dialogue": Entry("juece_cli.dialogue:dialogue", "Train and run a small dialogue model.", ("train",)),
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        entry = COMMANDS.get(cmd_name)
        command: click.Command | None = pkgutil.resolve_name(entry.path) if entry else None
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, entry.summary) for name, entry in COMMANDS.items()])

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        ctx.meta["juece.command"] = args[0]
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        tables, notes = logging.getLogger("juece.tables"), Notes()
        tables.addHandler(notes)
        ctx.call_on_close(lambda: tables.removeHandler(notes))
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly
        except (JueceError, DialogueError, OSError) as error:
            cause = str(error)
        except LoadError as error:
            cause = " ".join(str(error).split())
        except MemoryError as error:
            cause = f"out of memory: {error}"
        except ModuleNotFoundError as error:
            extras = COMMANDS[ctx.meta["juece.command"]].extras
            raise click.ClickException(
                f"this needs the {' or '.join(map(repr, extras))} extra ({error.name} is missing). "
                f"In a clone of Juece, run: pip install '.[{extras[0]}]'"
            ) from None
        raise click.ClickException(with_flags(cause, self.get_command(ctx, ctx.meta["juece.command"])))


@click.group(cls=LazyGroup, context_settings={"auto_envvar_prefix": "JUECE", "show_default": True})
@click.version_option(package_name="juece")
def main() -> None:
    """Serve and call decision models. Options can be set in the environment, like JUECE_SERVE_PORT."""
    # A pipe on Windows, or in a legacy locale, could not hold Chinese or the bars. Files are UTF-8 too.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
