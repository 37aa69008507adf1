"""Compression, and the limits of size, nesting and time."""

import asyncio
import gzip
import json
import threading

import psutil
import pytest
from starlette.requests import Request

from juece.requests import MAX_MESSAGE_BYTES
from juece_server.service.teams import Caller
from juece_server.transport.http import body
from juece_server.transport.http.errors import HttpError
from tests.http.calling import BODY, begin, message

PLAIN = json.dumps(BODY).encode()
COMPRESS = {"identity": bytes, "gzip": gzip.compress, "zstd": body.zstd.compress}


def post(steered, data, encoding="identity"):
    return steered.http.post("/v1/systemone", content=data, headers={"content-encoding": encoding})


def read(sent, encoding="identity"):
    """Read a body in this process, and return the thread that translated it."""
    messages = asyncio.Queue()
    messages.put_nowait({"type": "http.request", **sent})
    request = Request({"type": "http", "headers": [(b"content-encoding", encoding.encode())]}, messages.get)
    return asyncio.run(body.read_body(request, Caller(), lambda _: threading.current_thread()))


@pytest.mark.parametrize("encoding", COMPRESS)
def test_the_limit_is_on_the_decompressed_size(steered, encoding):
    fits, over = (COMPRESS[encoding](PLAIN.ljust(MAX_MESSAGE_BYTES + extra)) for extra in (0, 1))
    assert post(steered, fits, encoding).json()["answers"] == post(steered, PLAIN).json()["answers"]
    refused = post(steered, over, encoding)
    assert refused.status_code == 413 and "the limit is 4,194,304 bytes" in message(refused)


def test_a_body_that_expands_to_a_hundred_gigabytes_is_not_expanded(steered):
    # A frame's header, then blocks that each repeat one byte 131,072 times.
    frame = b"\x28\xb5\x2f\xfd\x00\x38" + b"\x02\x00\x10 " * 1_000_000
    front = psutil.Process(steered.server.process.pid)
    before = front.memory_info().rss
    assert post(steered, frame, "zstd").status_code == 413
    assert front.memory_info().rss - before < 64 << 20


def test_a_body_of_no_stated_length_is_limited_too(steered):
    assert post(steered, iter([PLAIN[:9], PLAIN[9:]])).status_code == 200
    assert post(steered, iter([PLAIN, b" " * MAX_MESSAGE_BYTES])).status_code == 413


def test_a_stated_length_past_the_limit_is_refused_without_waiting(steered):
    with begin(steered.server, None, {"content-length": MAX_MESSAGE_BYTES + 1}) as connection:
        assert connection.getresponse().status == 413


@pytest.mark.parametrize("encoding", ["gzip", "zstd"])
def test_damaged_compression_is_refused(steered, encoding):
    whole = COMPRESS[encoding](PLAIN)
    for data in (b"", PLAIN, whole[:-1], whole + whole):
        response = post(steered, data, encoding)
        assert response.status_code == 422 and encoding in message(response)


def test_an_unknown_encoding_is_refused(steered):
    assert post(steered, PLAIN, "br").status_code == 415


@pytest.mark.parametrize(("depth", "status"), [(100, 200), (101, 422), (1_000_000, 422)])
def test_nesting(steered, depth, status):
    nested = PLAIN.replace(b'"x"', b"[" * depth + b"]" * depth)
    response = post(steered, COMPRESS["zstd"](nested), "zstd")
    assert response.status_code == status
    assert status == 200 or "limit of 100 levels" in message(response)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_gives_the_same_answer(steered, encoding):
    text = json.dumps(BODY | {"state": "发票"}, ensure_ascii=False, indent=2).replace("\n", "\r\n")
    saved, clean = (post(steered, text.encode(name)).json()["answers"] for name in (encoding, "utf-8"))
    assert saved == clean


def test_an_upload_that_stalls_is_ended(monkeypatch):
    monkeypatch.setattr(body, "UPLOAD_SECONDS", 0.01)
    with pytest.raises(HttpError) as caught:
        read({"body": b"{", "more_body": True})
    assert caught.value.status == 408


def test_only_a_small_plain_body_is_translated_on_the_event_loop():
    assert read({"body": PLAIN}) is threading.current_thread()
    assert read({"body": PLAIN.ljust(100_000)}) is not threading.current_thread()
    assert read({"body": gzip.compress(PLAIN)}, "gzip") is not threading.current_thread()


def test_an_offer_to_upgrade_loses_no_body(steered):
    """Java's HttpClient makes one by default."""
    with begin(steered.server, BODY, {"connection": "Upgrade", "upgrade": "h2c"}) as connection:
        assert connection.getresponse().status == 200
