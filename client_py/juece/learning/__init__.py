"""Learn one question from labelled texts in seconds, without torch."""

from juece.learning.head import Head
from juece.learning.learner import Fitted, learn

__all__ = ["Fitted", "Head", "learn"]
