"""The process of an evaluation. Its argument is a folder of uploads, and it writes lines of JSON."""

import json
import os
import pkgutil
import re
import sys
import traceback
from pathlib import Path

import click

from juece.errors import JueceError, reword

MAX_MESSAGE = 2000
FORM = {
    "text": 'the field "Text columns"',
    "gold": "the label column",
    "sheet": 'the field "Sheet"',
    "header_row": 'the field "Header"',
    "encoding": 'the field "Encoding"',
    "task": "a task file",
}


def say(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


def main(folder: str) -> None:
    os.nice(10)  # the engine comes first

    def fail(message: str, code: str, **more: str) -> None:
        say(
            error=re.sub(rf"{re.escape(folder)}/(data/|task/)?", "", message)[:MAX_MESSAGE], code=code, **more
        )

    try:
        command = pkgutil.resolve_name("juece_server.studio.scoring:score")  # needs the data extra
        command.main(json.loads(Path(folder, "arguments").read_text()), standalone_mode=False, obj=say)
    except JueceError as error:
        fail(reword(error.message, FORM), error.code.name)
    except click.ClickException as error:
        fail(error.format_message(), "INVALID_ARGUMENT")
    except ModuleNotFoundError as error:
        fail(
            f"evaluation needs the 'data' extra on the server ({error.name} is missing). "
            "In a clone of Juece, run: pip install '.[data]'. The server need not be restarted",
            "FAILED_PRECONDITION",
        )
    except Exception as error:  # its message may quote the file, so only its place is logged
        trace = "".join(traceback.format_tb(error.__traceback__))
        fail(
            f"the evaluation failed with {type(error).__name__}; the log says where", "INTERNAL", trace=trace
        )


if __name__ == "__main__":
    main(sys.argv[1])
