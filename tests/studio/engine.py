"""The fake engine, beside an embedding model."""

from tests.agents.scripted_engine import load_encoder
from tests.fake_engine import load

__all__ = ["load", "load_encoder"]
