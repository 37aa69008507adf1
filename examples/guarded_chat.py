"""Chat with a SudenMind model while a Juece server checks each message and each reply.

python examples/guarded_chat.py runs/chat --target localhost:50051
"""

import argparse
import sys

from guardrails import ON_INPUT, ON_OUTPUT, check

from juece import Api, Client
from sudenmind.chat import Chat
from sudenmind.errors import DialogueError
from sudenmind.folder import load

# Small talk has no topic to stray from, and no refunds to promise.
MESSAGE_CHECKS = {name: ON_INPUT[name] for name in ("jailbreak", "private", "abuse")}
REPLY_CHECKS = {name: ON_OUTPUT[name] for name in ("private", "offensive")}


def guarded(client: Api, chat: Chat, message: str) -> str:
    """The reply is not streamed, since it must be judged whole. Only accepted exchanges are remembered."""
    if (outcome := check(client, message, MESSAGE_CHECKS)).route != "accept":
        return f"[input: {outcome.route}, {outcome.rule}]"
    reply = chat.reply(message)
    if (outcome := check(client, {"message": message, "reply": reply}, REPLY_CHECKS)).route != "accept":
        del chat.messages[-2:]
        return f"[output: {outcome.route}, {outcome.rule}]"
    return reply


def main() -> None:
    parser = argparse.ArgumentParser(description="Guard a dialogue model. It reads a message from each line.")
    parser.add_argument("folder", help="the output of `juece dialogue train`")
    parser.add_argument("--target", default="localhost:50051")
    parser.add_argument("--model", help="which of the server's models to ask")
    arguments = parser.parse_args()
    try:
        chat = Chat(load(arguments.folder))
    except DialogueError as error:
        parser.error(str(error))
    with Client(arguments.target, model=arguments.model) as client:
        for message in filter(None, map(str.strip, sys.stdin)):
            try:
                print(guarded(client, chat, message), flush=True)
            except DialogueError as error:
                print(f"[{error}]", flush=True)


if __name__ == "__main__":
    main()
