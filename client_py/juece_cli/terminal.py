"""What commands hand to a terminal."""

import logging

import click

from juece.errors import reword

FAILED_ROWS = 3  # the exit status; 1 and 2 mean that there is no result


def printable(text: str) -> str:
    """Without line breaks and escape sequences, which a terminal would obey."""
    return "".join(char if char.isprintable() else " " for char in text)


def with_flags(message: str, command: click.Command | None = None) -> str:
    """A library's message, with flags in place of fields: by default those of the running command."""
    command = command or click.get_current_context().command
    commands = command.commands.values() if isinstance(command, click.Group) else [command]
    options = [param for one in commands for param in one.params if isinstance(param, click.Option)]
    return reword(message, {str(option.name): max(option.opts, key=len) for option in options})


class Notes(logging.Handler):
    """Prints what a library logs for the user, such as the rows of a table that it left out."""

    def emit(self, record: logging.LogRecord) -> None:
        click.echo(printable(with_flags(record.getMessage())), err=True)


def say(line: str) -> None:
    """Print a library's line of progress or advice."""
    click.echo(printable(with_flags(line)))
