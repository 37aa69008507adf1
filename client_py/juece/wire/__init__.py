"""What the clients and the server agree on: protobuf, metadata and addresses."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from juece import requests
from juece.v1 import decision_pb2 as pb
from juece.wire import inputs, outputs

SERVICE = "juece.v1.DecisionService"
REQUEST_ID = "x-request-id"
REQUEST_ID_FORM = re.compile(r"[\w.:-]{1,64}", re.ASCII)
PUSHBACK = "grpc-retry-pushback-ms"


class Rpc(NamedTuple):
    name: str
    write_request: Callable[[Any], Any]
    read_request: Callable[..., Any]
    write_result: Callable[[Any], Any]
    read_result: Callable[..., Any]  # of a response, and the id of its call
    shared: tuple[str, ...] = ()  # the fields that the items of a stream message can share

    def message(self, suffix: str) -> Any:
        """The class of this RPC's "Request", "Response", "StreamRequest" or "StreamResponse"."""
        return getattr(pb, self.name + suffix)

    def respond(self, result: Any, requested: str) -> Any:
        """The response to a request whose `model` was `requested`."""
        message = self.write_result(result)
        message.model.requested = requested
        return message


RPCS: dict[type, Rpc] = {
    requests.DecideRequest: Rpc(
        "Decide",
        inputs.write_decide,
        inputs.read_decide,
        outputs.write_decide,
        outputs.read_decide,
        ("questions", "types", "model"),
    ),
    requests.TournamentRequest: Rpc(
        "Tournament",
        inputs.write_tournament,
        inputs.read_tournament,
        outputs.write_tournament,
        outputs.read_tournament,
        ("question", "model"),
    ),
    requests.ExtractRequest: Rpc(
        "Extract",
        inputs.write_extract,
        inputs.read_extract,
        outputs.write_extract,
        outputs.read_extract,
        ("types", "model"),
    ),
    requests.FillSlotsRequest: Rpc(
        "FillSlots",
        inputs.write_fill_slots,
        inputs.read_fill_slots,
        outputs.write_fill_slots,
        outputs.read_fill_slots,
    ),
    requests.InfoRequest: Rpc(
        "Info",
        lambda request: pb.InfoRequest(model=request.model),
        lambda message: requests.InfoRequest(message.model),
        outputs.write_info,
        outputs.read_info,
    ),
}
