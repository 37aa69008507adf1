from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.agents.scripted_engine import write_encoder
from tests.conftest import Fake
from tests.http.calling import connect
from tests.http.conftest import held  # noqa: F401 (a fixture)
from tests.servers import TINY, TINY_GGUF, python_path
from tests.studio.driving import Studio, in_language, installed

OFFLINE = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
DATA_EXTRA = ["chardet", "openpyxl", "pyarrow", "xlsxwriter"]


@pytest.fixture(scope="module")  # Playwright's event loop must be gone before another test starts its own
def browser():
    chromium = installed("chromium")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", *OFFLINE])


@pytest.fixture
def visit(browser):
    """Opens a view. No page may throw, break its policy, or reach for another origin."""
    opened = []

    def visit(server, view="playground", **options):
        opened.append(Studio(browser.new_context(**{"locale": "en", **options}).new_page(), server.url, view))
        return opened[-1]

    yield visit
    for studio in opened:
        studio.page.context.close()
    assert [fault for studio in opened for fault in studio.faults] == []


@pytest.fixture(scope="package")
def steered(tmp_path_factory):
    """A server on the fake engine, with the embedding model "near" too, and its own temporary folder."""
    with ExitStack() as stack:
        fake = Fake(tmp_path_factory.mktemp("engine"), stack)
        fake.scratch = tmp_path_factory.mktemp("tmp")
        near = write_encoder(tmp_path_factory.mktemp("near"), TINY / "tokenizer.json")
        models = "--engine", "tests.studio.engine", "--model", f"near={near}"
        fake.server = fake.serve(*models, "--queue-tokens", 4000, env={"TMPDIR": str(fake.scratch)})
        fake.http = stack.enter_context(connect(fake.server))
        yield fake


@pytest.fixture(scope="package")
def scenarios(steered):
    return in_language(steered.http.get("/studio/scenarios.json").json(), "en")


@pytest.fixture(scope="package")
def bare(tmp_path_factory):
    """A server that needs the key "sesame", and has neither a span head nor the data extra."""
    hiding = tmp_path_factory.mktemp("hiding")
    for name in DATA_EXTRA:
        (hiding / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    with ExitStack() as stack:
        fake = Fake(tmp_path_factory.mktemp("engine"), stack)
        yield fake.serve("--api-key", "sesame", model=TINY_GGUF, env=python_path(hiding))
