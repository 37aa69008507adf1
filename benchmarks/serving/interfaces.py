"""Time every RPC and route, on a usual input and on one ten times as large.

The engine computes nothing, so the times are those of the client, the protocol and the front process. Spans
need a real engine, and get the tiny checkpoint's. No text is sent twice.
"""

import base64
import json
import statistics
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from http.client import HTTPConnection

from benchmarks import shapes
from benchmarks.serving.common import comments, judge
from tests.servers import TINY, Server

SECONDS, LEAST_RUNS = 0.3, 3  # for each figure
ITEMS = 300
IMPORT = "import time; start = time.perf_counter(); import juece; print(1000 * (time.perf_counter() - start))"
TYPES = {"人名": "人物的姓名", "地点": "城市或地区", "时间": "日期或时刻"}
_PHRASES = comments(0, 10)


def text(characters):
    return "".join(next(_PHRASES) for _ in range(characters // 10))


def texts(count):
    return [text(30) for _ in range(count)]


def questions(count):
    return {f"q{n}": {"type": "noul", "instructions": f"是否违反第 {n} 条规定？"} for n in range(count)}


def choice(options):
    criteria = {f"k{n}": f"第 {n} 类" for n in range(options)}
    return {"type": "choice", "instructions": "属于哪一类？", "criteria": criteria}


def decision(scale):
    return {"state": text(30 * scale), "questions": questions(scale)}


def tournament(scale):
    return {"state": text(30), "question": choice(77 * scale)}


def extraction(scale):
    return {"text": text(100 * scale), "types": TYPES}


def slots(scale):
    wanted = {"place": {"name": "地点", "description": TYPES["地点"]}}
    intents = {f"i{n}": {"description": f"第 {n} 类", "slots": wanted} for n in range(4 * scale)}
    return {"query": text(20 * scale), "schema": {"instructions": "用户想做什么？", "intents": intents}}


def openai(scale):
    asked = [one | {"type": "predicate"} for one in questions(scale).values()]
    return {"input": text(30 * scale), "questions": asked}


def evaluation(scale):
    def file(name, content):
        return {"name": name, "base64": base64.b64encode(content.encode()).decode()}

    rows = "".join(f"{one},{'yes' if n % 2 else 'no'}\n" for n, one in enumerate(texts(100 * scale)))
    task = json.dumps({"questions": questions(1)})
    return {"data": file("rows.csv", f"text,q0\n{rows}"), "task": file("task.json", task)}


def studio(**more):
    return lambda scale: {"route": "/v1/decide", "call": decision(scale), **more}


# A kind of input: the usual one in words, and a function from the scale to a call's arguments.
NONE = "none", None
DECISION = "30 characters and 1 question", decision
TOURNAMENT = "77 options", tournament
EXTRACTION = "100 characters", extraction
SLOTS = "20 characters and 4 intents", slots
RPCS = {
    "decide": DECISION,
    "tournament": TOURNAMENT,
    "extract": EXTRACTION,
    "fill_slots": SLOTS,
    "info": NONE,
    "decide_stream": (f"{ITEMS} items", lambda n: {"states": texts(ITEMS * n), "questions": questions(1)}),
    "tournament_stream": ("10 items", lambda n: {"states": texts(10 * n), "question": choice(77)}),
    "extract_stream": ("10 items", lambda n: {"texts": texts(10 * n), "types": TYPES}),
}
ROUTES = {
    "/v1/systemone": DECISION,
    "/v1/decide": DECISION,
    "/v1/decisions": (DECISION[0], openai),
    "/v1/batch": ("30 requests", lambda n: {"requests": [decision(1) for _ in range(30 * n)]}),
    "/v1/tournament": TOURNAMENT,
    "/v1/extract": EXTRACTION,
    "/v1/predict": (DECISION[0], lambda n: decision(n) | {"types": TYPES}),
    "/v1/slots": SLOTS,
    "/studio/api/code": (DECISION[0], studio(url="http://localhost")),
    "/studio/api/robustness": (DECISION[0], studio(trials=5, seed=0)),
    "/studio/api/evaluation": ("100 rows", evaluation),
    "/studio/api/load": ("4 callers", lambda n: studio(callers=4 * n, seconds=1)(1)),
    **dict.fromkeys(
        ("/v1/models", "/v1/info", "/health", "/healthz", "/metrics", "/openapi.json", "/docs"), NONE
    ),
    **dict.fromkeys(("/", "/studio/scenarios.json", "/studio/api/info"), NONE),
}
NEED_SPANS = {"extract", "fill_slots", "extract_stream", "/v1/extract", "/v1/predict", "/v1/slots"}


def call(client, method, arguments):
    reply = getattr(client, method)(**arguments)
    for item in reply if method.endswith("_stream") else ():
        item.unwrap()


def request(connection, path, body):
    connection.request("POST" if body else "GET", path, json.dumps(body).encode() if body else None)
    response = connection.getresponse()
    reply = response.read()
    assert response.status == 200 and b'\n{"error"' not in reply, reply


def milliseconds(send, make, scale):
    """The median of the runs after the first."""
    times = []
    while len(times) <= LEAST_RUNS or sum(times[1:]) < SECONDS:
        arguments, start = make(scale) if make else {}, time.perf_counter()
        send(arguments)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[1:])


def measure(server, names):
    """Print a row for each, and return its times."""
    found, host = {}, server.url.removeprefix("http://")
    with server, server.client() as client, closing(HTTPConnection(host)) as connection:
        for name in names:
            usual, make = (RPCS | ROUTES)[name]
            send = partial(call, client, name) if name in RPCS else partial(request, connection, name)
            times = found[name] = [milliseconds(send, make, scale) for scale in ((1, 10) if make else (1,))]
            cells = [f"{one:,.1f}" for one in ([*times, times[1] / times[0]] if make else times)]
            label = f"`{name}`" + ", tiny model" * (name in NEED_SPANS)
            print("|", " | ".join([label, usual, *cells, "", ""][:5]), "|", flush=True)
    return found


def main():
    print("| Method or route | Usual input | ms | Tenfold, ms | Ratio |\n|---|---|---|---|---|")
    idle = Server(shapes.build("0.8b"), "--engine", "benchmarks.serving.idle_engine")  # for its tokenizer
    found = measure(idle, [name for name in RPCS | ROUTES if name not in NEED_SPANS])
    tiny = Server(TINY, "--precision", "float32", "--threads", 1)
    found |= measure(tiny, [name for name in RPCS | ROUTES if name in NEED_SPANS])

    imports = [float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(5)]
    imported, grpc = statistics.median(imports), found["decide"][0]
    added, rate = found["/v1/systemone"][0] - grpc, 10_000 * ITEMS / found["decide_stream"][1]
    print()
    judge(
        (f"import juece: {imported:.0f} ms (target: under 300)", imported < 300),
        (f"a whole call: {grpc:.2f} ms (target: under 2)", grpc < 2),
        (f"HTTP adds {added:.2f} ms (target: under 2)", added < 2),
        (f"streamed items a second: {rate:,.0f} (target: 2,000)", rate >= 2000),
    )


if __name__ == "__main__":
    main()
