"""Made-up texts, and a model in this process that answers from their words."""

import random
import zlib

from juece import Answer, Api, DecideResult, FailedPreconditionError, Info, InvalidArgumentError, StreamItem
from juece.requests import as_asks

WORDS = {
    "billing": ["invoice", "refund", "charged", "发票"],
    "faults": ["crash", "frozen", "outage", "故障"],
    "007": ["parcel", "courier", "late", "快递"],
}
FILLER = ["please", "today", "again", "my", "your", "help", "hello", "thanks", "now", "why", "the", "about"]
TEAM = {"team": {"type": "choice", "instructions": "Who?", "criteria": dict.fromkeys(WORDS)}}
EVERY = TEAM | {
    "urgent": {"type": "noul", "instructions": "Is it urgent?"},
    "anger": {"type": "score", "instructions": "How angry?", "criteria": ["calm", "cross", "furious"]},
    "about": {"type": "tags", "instructions": "About what?", "criteria": dict.fromkeys(WORDS)},
}


def texts(count, seed=0):
    """Sorted by topic. One in eight has no word that tells it."""
    luck = random.Random(seed)
    return [
        " ".join([*luck.sample(words, 2 * (n % 8 > 0)), *luck.sample(FILLER, 5)])
        for words in WORDS.values()
        for n in range(count // 3)
    ]


def topics(text):
    return [place for place, words in enumerate(WORDS.values()) if any(word in text for word in words)]


class Model(Api):
    """Guesses where no word helps, or everywhere if `guessing`. Stops once it has given `most` answers."""

    _call = _stream = close = None

    def __init__(self, guessing=False, most=None):
        self.asked, self.guessing, self.most = [], guessing, most

    def info(self):
        return Info("words", "one", "", "", "", 1, (), None, (), "")

    def decide_stream(self, states, questions, **_):
        asks = as_asks(questions)
        for text in states:
            if len(self.asked) == self.most:
                raise FailedPreconditionError("stopped")
            self.asked.append(text)
            if "refuse" in text:
                yield StreamItem("", error=InvalidArgumentError("too long"))
            else:
                yield StreamItem(
                    "", DecideResult({a.name: self._answer(a, text) for a in asks}, fingerprint="one")
                )

    def _answer(self, ask, text):
        found, count = [] if self.guessing else topics(text), len(ask.options)
        best, top = (found[0], 0.9) if found else (zlib.crc32(text.encode()) >> 8, 0.55)
        shares = {
            key: top if place == best % count else (1 - top) / (count - 1)
            for place, (key, _) in enumerate(ask.options)
        }
        return Answer(ask.type, shares, windows=text.count("long"))
