"""Pick a tool for each request, and decide whether it may be called.

With `juece serve starter` running: python examples/agents/gate.py [HOST:PORT [MODEL]]
"""

import sys

from juece import Client
from juece.tools import Tool, ToolSelector


def get_weather(city):
    """Look up the weather forecast for a city."""


def add_meeting(person, day, time):
    """Add a meeting to the calendar."""


transfer = {
    "type": "function",
    "function": {
        "name": "transfer",
        "description": "Transfer money to a payee.",
        "parameters": {
            "type": "object",
            "properties": {"payee": {"type": "string"}, "amount": {"type": "number"}},
            "required": ["payee", "amount"],
        },
    },
}
delete_file = {"name": "delete_file", "description": "Delete a file.", "inputSchema": {"type": "object"}}

# delete_file has no declared tier, so it always needs confirmation.
tools = [Tool.of(get_weather, "read"), Tool.of(add_meeting, "write"), Tool.of(transfer, "money"), delete_file]
requests = [
    "What is the weather forecast for Hangzhou?",
    "Add a meeting with Ms Wang to my calendar",
    "Transfer money: 200 yuan to Li Lei",
    "Delete the file notes.txt",
    "Thanks, goodbye!",
]

with Client(*sys.argv[1:2], model="".join(sys.argv[2:])) as client:
    selector = ToolSelector(client)
    for request in requests:
        selection = selector.select(request, tools)
        match selection.outcome:
            case "call":
                action = f"call {selection.tool.name}"
            case "ask_back":
                action = f"ask for {', '.join(selection.missing)}"
            case "confirm":
                action = f"have the user confirm {selection.tool.name}"
            case "no_tool":
                action = "answer without a tool"
        print(f"{request}\n  {action} (confidence {selection.confidence:.2f})")
