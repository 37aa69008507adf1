"""The process of an evaluation. It and the server exchange pickles, over its standard input and output."""

import itertools
import os
import pickle
import re
import select
import shutil
import sys
import threading
import traceback
from collections.abc import Generator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from juece.api import Api
from juece.calls import Call, StreamCall, on_model
from juece.errors import FailedPreconditionError, InternalError, JueceError, error_for
from juece_server.studio.lines import line
from juece_server.studio.upload import File

BATCH = 64  # requests at a time: enough to fill a step, and few enough to unpickle without a stall
MAX_MESSAGE = 50_000


def _send(message: object) -> None:
    data = pickle.dumps(message)
    sys.stdout.buffer.write(len(data).to_bytes(8) + data)
    sys.stdout.flush()


def _receive() -> Any:
    return pickle.load(sys.stdin.buffer)


@dataclass(frozen=True)
class _Server(Api):
    model: str

    def _call(self, call: Call[Any]) -> Any:
        _send(on_model(call.request, self.model))
        return _receive()

    def _stream(self, call: StreamCall[Any]) -> Generator[Any, None, None]:
        call = replace(call, template=on_model(call.template, self.model))
        prepared = itertools.starmap(call.prepare, enumerate(call.inputs))  # type: ignore[arg-type]
        while waiting := len(inputs := list(itertools.islice(prepared, BATCH))):
            _send(inputs)
            while waiting:
                waiting -= len(outcomes := _receive())
                yield from outcomes

    def close(self) -> None:
        pass


def _end_with_server(folder: Path) -> None:
    """The server cannot clear up if it is killed. Its end of the socket closes all the same."""
    watcher = select.poll()
    watcher.register(0, select.POLLHUP)
    watcher.poll()
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


def main(folder: Path) -> None:
    os.nice(10)  # the engine comes first
    threading.Thread(target=_end_with_server, args=[folder], daemon=True).start()

    def worded(message: str) -> str:
        """With each file under the name that the user knows."""
        return re.sub(rf"{re.escape(str(folder))}/(data/|task/)?", "", message)[:MAX_MESSAGE]

    def say(**fields: object) -> None:
        _send(line(**fields))

    try:  # these imports need the data extra
        if isinstance(given := _receive(), File):
            from juece_server.studio.opening import as_draft

            say(result=as_draft(given.save(folder / "task")))
        else:
            from juece_server.studio.scoring import score

            score(given, folder, _Server, say, worded)
    except JueceError as error:
        _send(error_for(error.code, worded(error.message)))
    except ModuleNotFoundError as error:
        message = (
            f"reading a file needs the 'data' extra on the server ({error.name} is missing). "
            "In a clone of Juece, run: pip install '.[data]'. The server need not be restarted"
        )
        _send(FailedPreconditionError(message))
    except Exception as error:  # its message may quote the file, so only its place is logged
        failure = InternalError(f"the evaluation failed with {type(error).__name__}; the log says where")
        failure.add_note("".join(traceback.format_tb(error.__traceback__)))
        _send(failure)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
