import csv
import json
import zlib
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from click.testing import CliRunner

from juece import Answer, DecideResult, JueceError
from juece.labelling import asking
from juece.v1 import decision_pb2 as pb
from juece.v1 import decision_pb2_grpc as rpc
from juece.wire import REQUEST_ID, outputs
from juece_cli import main

QUESTIONS = {"spam": {"type": "noul", "instructions": "Is it spam?"}}
ADDED = ["spam", "spam_confidence", "spam_p_false", "spam_p_true", "error"]


def chance(text):
    return zlib.crc32(text.encode()) % 1000 / 1000


class Stub(rpc.DecisionServiceServicer):
    """Answers QUESTIONS with a hash of the text. `before` sees each text, and may raise its error."""

    def __init__(self):
        self.fingerprint, self.asked, self.before = "one", [], lambda text: None

    def Info(self, request, context):
        return pb.InfoResponse(model=pb.Model(name="stub", fingerprint=self.fingerprint))

    def DecideStream(self, requests, context):
        context.send_initial_metadata([(REQUEST_ID, "0")])
        for request in requests:
            for item in request.items:
                yield pb.DecideStreamResponse(
                    items=[
                        {"id": item.id, **self._outcome(item.request.state.text or item.request.state.json)}
                    ]
                )

    def _outcome(self, text):
        try:
            self.before(text)
        except JueceError as error:
            return {"error": outputs.write_error(error)}
        self.asked.append(text)
        answer = Answer("noul", {"false": 1 - chance(text), "true": chance(text)})
        return {"result": outputs.write_decide(DecideResult({"spam": answer}, fingerprint=self.fingerprint))}


@pytest.fixture
def stub():
    stub, server = Stub(), grpc.server(ThreadPoolExecutor(8))
    rpc.add_DecisionServiceServicer_to_server(stub, server)
    stub.target = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    yield stub
    server.stop(None)


class Desk:
    """A folder with a task in it, and the command."""

    def __init__(self, folder, target):
        self.folder, self.target = folder, target
        self.set_task(questions=QUESTIONS)

    def __truediv__(self, name):
        return self.folder / name

    def set_task(self, **task):
        (self / "task.json").write_text(json.dumps(task))

    def put(self, content, name="in.csv"):
        (self / name).write_bytes(content.encode() if isinstance(content, str) else content)

    def put_texts(self, texts):
        self.put("id,text\n" + "".join(f"{n:03},{text}\n" for n, text in enumerate(texts)))

    def arguments(self, *options, source="in.csv", output="out.csv"):
        files = [self / source, "--task", self / "task.json", "--output", self / output]
        return [str(word) for word in ("label", *files, "--target", self.target, *options)]

    def label(self, *options, status=0, **names):
        result = CliRunner().invoke(main, self.arguments(*options, **names), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    def rows(self, name="out.csv"):
        with (self / name).open(encoding="utf-8-sig", newline="") as file:
            return list(map(json.loads, file) if name.endswith(".jsonl") else csv.DictReader(file))

    def files(self):
        return sorted(path.name for path in self.folder.iterdir())


@pytest.fixture
def desk(tmp_path, stub, monkeypatch):
    monkeypatch.setattr(asking, "PAUSE", 0.001)
    return Desk(tmp_path, stub.target)
