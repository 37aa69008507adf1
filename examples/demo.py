"""Start a server, route some tickets, play a tournament, stream, extract, and stop the server.

python examples/demo.py [MODEL]
"""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from juece import Choice, Client, Noul, Score

TEAM = Choice(
    "Which team should handle this customer message?",
    {
        "billing": "charges, invoices and refunds",
        "technical": "bugs, crashes and error messages",
        "shipping": "parcels and delivery",
    },
)
ANGER = Score("How angry is the customer?", ["calm", "annoyed", "furious"])
REFUND = Noul("Does the customer ask for money back?")
TICKETS = [
    "I was charged twice this month. Please refund one of the charges.",
    "The app crashes with an error every time I open the settings.",
    "My parcel was due on Monday and has still not been delivered. This is a disgrace!",
]

INTENT = Choice(
    "What does the customer want to do?",
    {
        "refund": "ask for a refund",
        "password": "reset a password",
        "delivery": "track a delivery",
        "cancel": "cancel a subscription",
        "invoice": "get an invoice",
        "address": "change an address",
        "upgrade": "upgrade a plan",
        "hours": "ask for opening hours",
        "job": "apply for a job",
    },
)
REQUEST = "Please cancel my subscription."

FIELD = Choice(
    "根据论文标题判断，这篇论文属于哪个学科门类？", dict.fromkeys(["农学", "医学", "工学", "法学"])
)
TITLES = ["施肥量对水稻产量的影响", "老年糖尿病患者的临床护理", "高速列车制动系统的设计与仿真"]

TEXTS = {
    "Sarah flew from London to Chicago on Friday.": {
        "person": "The name of a person.",
        "location": "The name of a place, such as a country or city.",
    },
    "李明在杭州长大，后来去了德国。": {"人物": "人物的姓名。", "地点": "国家、城市等地点的名称。"},
}


def route(client: Client) -> None:
    print("\nTicket routing: one call a ticket")
    for ticket in TICKETS:
        start = time.perf_counter()
        questions = {"team": TEAM, "anger": ANGER, "refund": REFUND}
        team, anger, refund = client.decide(ticket, questions).answers.values()
        took = 1000 * (time.perf_counter() - start)
        chosen = f"{team.choice:<10} {team.probabilities[team.choice]:4.0%}"
        print(f"  {chosen}  anger {anger.score:.1f} of 2  refund {refund.noul:4.0%} {took:5.0f} ms  {ticket}")


def play(client: Client) -> None:
    print(f"\nA tournament of {len(INTENT.criteria)} options: {REQUEST}")
    result = client.tournament(REQUEST, INTENT, group_size=3, keep=1)
    for name, probability in list(result.ranking.items())[:3]:
        print(f"  {name:<10} {probability:4.0%}")


def stream(client: Client) -> None:
    print("\nA stream of paper titles")
    for title, item in zip(TITLES, client.decide_stream(TITLES, {"field": FIELD}), strict=True):
        answer = item.unwrap().answers["field"]
        print(f"  {answer.choice} {answer.probabilities[answer.choice]:4.0%}  {title}")


def extract(client: Client) -> None:
    print("\nExtraction")
    for text, types in TEXTS.items():
        print(f"  {text}")
        for entity in client.extract(text, types).entities:
            print(f"    {entity.label}: {entity.text} {entity.score:.0%}")


@contextmanager
def serving(model: str) -> Iterator[str]:
    """Run `juece serve` on free ports, and give its address."""
    print(f"Starting {model}. The first run downloads its weights.", flush=True)
    options = ["--port", "0", "--http-port", "0", "--log-level", "warning"]
    command = [sys.executable, "-m", "juece", "serve", model, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            banner = server.stdout.readline()
            if not banner:
                sys.exit(server.wait())
            print(banner, end="")
            yield banner.rpartition(" at ")[2].split()[0]
        finally:
            server.terminate()


if __name__ == "__main__":
    with serving(sys.argv[1] if len(sys.argv) > 1 else "starter") as target, Client(target) as client:
        route(client)
        play(client)
        stream(client)
        if "extract" in client.info().abilities:
            extract(client)
