"""Live comments, judged on one stream as they arrive. Give - to read them from standard input.

With `juece serve starter` running:

tail -f comments.log | python examples/moderation.py --target localhost:50051 -
"""

import argparse
import sys
from collections import deque
from collections.abc import Iterable, Iterator

from juece import Api, Choice, Client, DecideResult, Noul, Question, StreamItem
from juece.routing import Band

QUESTIONS: dict[str, Question] = {
    "kind": Choice(
        "What kind of live-stream comment is this?",
        {
            "chat": "an ordinary remark or cheer",
            "question": "a question for the host",
            "abuse": "an insult or a threat",
            "advert": "an advertisement or a link to another channel",
        },
    ),
    "spoiler": Noul("Does the comment give away what happens later in the story?"),
}
# A comment that is either abuse or an advert is unwanted, even if the model cannot tell which.
UNWANTED = Band("kind", review=0.5, reject=0.8, options=("abuse", "advert"))

COMMENTS = [
    "That jump was incredible",
    "Which settings are you playing on?",
    "Cheap followers and coins, message me now",
    "The captain dies in the last chapter, by the way",
    "主播太菜了，滚出去",
]


def action(reply: StreamItem[DecideResult]) -> str:
    if (route := UNWANTED(reply).route) != "accept":
        return "block" if route == "reject" else "hold"
    answers = reply.unwrap().answers
    if answers["spoiler"].noul >= 0.6:
        return "fold"
    return "highlight" if answers["kind"].choice == "question" else "show"


def moderate(client: Api, comments: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each comment with its action, as soon as that is known."""
    waiting = deque[str]()

    def sent() -> Iterator[str]:
        for comment in comments:
            waiting.append(comment)
            yield comment

    for reply in client.decide_stream(sent(), QUESTIONS):
        yield waiting.popleft(), action(reply)


def main() -> None:
    parser = argparse.ArgumentParser(description="Moderate live comments.")
    parser.add_argument("comments", nargs="*", default=COMMENTS)
    parser.add_argument("--target", default="localhost:50051")
    parser.add_argument("--model", help="which of the server's models to ask")
    arguments = parser.parse_args()
    comments = (
        (line.rstrip("\n") for line in sys.stdin) if arguments.comments == ["-"] else arguments.comments
    )
    with Client(arguments.target, model=arguments.model) as client:
        for comment, verdict in moderate(client, comments):
            print(f"{verdict:<10} {comment}", flush=True)


if __name__ == "__main__":
    main()
