import json
import os
from typing import NamedTuple

import pytest

from juece.tools import ToolSelector
from tests.agents.scripted_engine import write_encoder
from tests.servers import TINY, Server

# Set before any framework is imported, whatever the developer's own environment says.
os.environ.update(
    LANGSMITH_TRACING="false",
    LANGSMITH_TRACING_V2="false",
    OPENAI_AGENTS_DISABLE_TRACING="true",
    FASTMCP_CHECK_FOR_UPDATES="off",
    PYDANTIC_AI_NO_BANNER="1",
)


class Asked(NamedTuple):
    state: str
    question: str
    keys: list[str]


@pytest.fixture(scope="session")
def asked_file(tmp_path_factory):
    return tmp_path_factory.mktemp("agents") / "asked"


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return write_encoder(tmp_path_factory.mktemp("encoder"), TINY / "tokenizer.json")


@pytest.fixture(scope="session")
def serve_scripted(asked_file, encoder):
    def serve(model, *options, **env):
        scripted = "--engine", "tests.agents.scripted_engine", "--model", f"near={encoder}"
        return Server(model, *scripted, *options, env={"ASKED": str(asked_file), **env})

    return serve


@pytest.fixture(scope="session")
def scripted(serve_scripted):
    with serve_scripted(TINY) as server:
        yield server


@pytest.fixture(scope="session")
def selector(scripted):
    with scripted.client() as client:
        yield ToolSelector(client)


@pytest.fixture
def asked(asked_file):
    """Returns the questions that the model has answered during this test."""
    asked_file.write_text("")
    return lambda: [Asked(*json.loads(line)) for line in asked_file.read_text().splitlines()]
