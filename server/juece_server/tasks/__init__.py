"""Requests to reads, and numbers to answers. No I/O and no tensors.

A task is a generator. It yields the reads of one round, is sent their outputs, and returns the result.
"""

from collections.abc import Callable
from typing import Any

from juece import requests
from juece.results import Result
from juece_server.model.family import Family
from juece_server.model.reads import Task
from juece_server.tasks.decide import decide
from juece_server.tasks.extract import extract
from juece_server.tasks.slots import fill_slots
from juece_server.tasks.tournament import tournament

TASKS: dict[type, Callable[[Any, Family, str], Task[Result]]] = {
    requests.DecideRequest: decide,
    requests.TournamentRequest: tournament,
    requests.ExtractRequest: extract,
    requests.FillSlotsRequest: fill_slots,
}
