"""Replicas that are written by hand, so that a test can choose what each knows of models by name."""

import time
from concurrent.futures import ThreadPoolExecutor

import grpc

from juece.v1 import decision_pb2 as pb
from juece.v1 import decision_pb2_grpc as rpc
from juece.wire import PUSHBACK, REQUEST_ID


class Replica(rpc.DecisionServiceServicer):
    """Serves `models`, the first by default. An `old` one ignores names, as version 0.1 does."""

    def __init__(self, *models, old=False, seconds=0):
        self.models, self.old, self.seconds = list(models), old, seconds
        self.busy, self.metadata = 0, []
        self._server = grpc.server(ThreadPoolExecutor(4))
        rpc.add_DecisionServiceServicer_to_server(self, self._server)
        self.target = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def stop(self):
        self._server.stop(None)

    def Info(self, request, context):
        return pb.InfoResponse(model=self._unary(request, context))

    def Decide(self, request, context):
        return _answers(request.questions, self._unary(request, context))

    def DecideStream(self, requests, context):
        context.send_initial_metadata(self._greet(context))
        for request in requests:
            for item in request.items:
                model = self._model(item.request.model or request.model)
                result = model and _answers(item.request.questions or request.questions, model)
                outcome = {"result": result} if model else {"error": {"code": 5, "message": self._missing}}
                yield pb.DecideStreamResponse(items=[{"id": item.id, **outcome}])

    def Tournament(self, request, context):
        """It knows no shortlists."""
        return pb.TournamentResponse(answer={"choice": ""}, usage={}, model=self._unary(request, context))

    def TournamentStream(self, messages, context):
        for message in messages:
            yield pb.TournamentStreamResponse(items=[{"id": item.id, "result": {}} for item in message.items])

    @property
    def _missing(self):
        return f"no such model; there are {self.models}"

    def _greet(self, context):
        self.metadata.append(dict(context.invocation_metadata()))
        return [(REQUEST_ID, self.metadata[-1].get(REQUEST_ID, "chosen"))]

    def _unary(self, request, context):
        context.set_trailing_metadata([*self._greet(context), (PUSHBACK, "1")])
        if self.busy:
            self.busy -= 1
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "busy")
        return self._model(request.model) or context.abort(grpc.StatusCode.NOT_FOUND, self._missing)

    def _model(self, requested):
        time.sleep(self.seconds)
        requested = "" if self.old else requested
        name = requested or self.models[0]
        return name in self.models and pb.Model(name=name, fingerprint=f"of-{name}", requested=requested)


def _answers(questions, model):
    halves = [{"key": key, "probability": 0.5} for key in ("false", "true")]
    answers = [pb.Answer(name=question.name, noul=0.5, probabilities=halves) for question in questions]
    return pb.DecideResponse(answers=answers, usage={}, model=model)
