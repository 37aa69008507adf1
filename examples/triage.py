"""Ticket triage: six questions about each ticket in one call, and business rules in plain code.

With `juece serve starter` running:

python examples/triage.py --target localhost:50051 "I was charged twice"
"""

import argparse

from juece import Choice, Client, DecideResult, Noul, Question, Score, StreamItem
from juece.routing import Confident

QUESTIONS: dict[str, Question] = {
    "team": Choice(
        "Which team should handle this ticket?",
        {
            "billing": "charges, invoices and refunds",
            "technical": "crashes, errors and outages",
            "account": "signing in, passwords and closing an account",
            "sales": "prices, plans and upgrades",
        },
    ),
    "severity": Score("How badly is the customer affected?", ["not at all", "hindered", "unable to work"]),
    "anger": Score("How angry is the customer?", ["calm", "annoyed", "furious"]),
    "reproducible": Noul("Does the ticket give steps that reproduce a fault?"),
    "refund": Noul("Does the customer ask for money back?"),
    "leaving": Noul("Does the customer threaten to leave?"),
}
# Closing an account by mistake costs more than a misdirected question.
SURE_OF_TEAM = Confident("team", 0.5, by_option={"account": 0.7})

TICKETS = [
    "You charged my card twice this month. Refund one of them today or I am cancelling.",
    "Export crashes every time: open a report, press Export, pick PDF. Nobody here can send invoices.",
    "What would forty seats cost on the yearly plan?",
    "付款后一直没有收到发票，已经催了三次了。",
]


def triage(reply: StreamItem[DecideResult]) -> tuple[str, str]:
    """The ticket's queue, and why."""
    outcome = SURE_OF_TEAM(reply)
    if outcome.route != "accept":
        return "a person", outcome.rule
    answers = reply.unwrap().answers
    team = answers["team"].choice
    if answers["leaving"].noul >= 0.6 and answers["anger"].score >= 1:
        return "retention", "angry, and may leave"
    if team == "technical" and answers["severity"].score >= 1.5:
        return "on-call", "cannot work"
    if team == "technical" and answers["reproducible"].noul >= 0.5:
        return "engineering", "has steps to reproduce"
    if team == "billing" and answers["refund"].noul >= 0.5:
        return "refunds", "asks for money back"
    return team, outcome.rule


def main() -> None:
    parser = argparse.ArgumentParser(description="Send tickets to queues.")
    parser.add_argument("tickets", nargs="*", default=TICKETS)
    parser.add_argument("--target", default="localhost:50051")
    parser.add_argument("--model", help="which of the server's models to ask")
    arguments = parser.parse_args()
    with Client(arguments.target, model=arguments.model) as client:
        replies = client.decide_stream(arguments.tickets, QUESTIONS)
        for ticket, reply in zip(arguments.tickets, replies, strict=True):
            queue, reason = triage(reply)
            print(f"{queue:<12} {ticket}  ({reason})")


if __name__ == "__main__":
    main()
