"""A worker's engines and models, as its scheduler sees them."""

from dataclasses import dataclass

from juece_server.engines.interface import Capacity
from juece_server.scheduling.pace import Pace


class Tally:
    """An engine's limits, its speed, and what it keeps. Adapters on a shared base share one."""

    def __init__(self, capacity: Capacity) -> None:
        self.capacity, self.pace = capacity, Pace(capacity.step_tokens)
        self.snapshots = self.tokens = 0

    @property
    def is_overfull(self) -> bool:
        return self.snapshots > self.capacity.max_states or self.tokens > self.capacity.max_tokens


@dataclass(frozen=True, eq=False)
class Hosted:
    """A model. A step is for one of these."""

    key: str
    engine: Tally
    hidden_bytes: int  # kept for each token of a span read
