"""Prometheus metrics. Labels never hold a caller's text."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_COUNTS = [1 << power for power in range(15)]


def _counter(name: str, about: str, *labels: str) -> Counter:
    return Counter(f"juece_{name}", about, labels, registry=REGISTRY)


def _histogram(name: str, about: str, *labels: str) -> Histogram:
    buckets = _SECONDS if name.endswith("seconds") else _COUNTS
    return Histogram(f"juece_{name}", about, labels, registry=REGISTRY, buckets=buckets)


CALLS = _counter("calls", "Finished calls; a stream is one call.", "method", "code", "team", "model")
CALL_SECONDS = _histogram("call_seconds", "From a call's arrival to its end.", "method", "team", "model")
STREAM_ITEMS = _counter("stream_items", "Answered items of streams.", "code", "team", "model")
QUEUE_SECONDS = _histogram("queue_seconds", "From a round's arrival in the queue to its first step.")
QUEUED_TOKENS = Gauge(
    "juece_queued_tokens", "Tokens of admitted, unfinished work.", ["lane"], registry=REGISTRY
)
STEP_TOKENS = _histogram("step_tokens", "Tokens in a step.")
STEP_READS = _histogram("step_reads", "Prompts that end in a step.")
STEP_SECONDS = _histogram("step_seconds", "Time that a worker took for a step.")
INPUT_TOKENS = _counter("input_tokens", "Tokens of all prompts.", "team", "model")
COMPUTED_TOKENS = _counter("computed_tokens", "Tokens sent to the engine.")
CACHE_HITS = _counter("cache_hits", "Rounds that began from a cached state.")
CACHED_TOKENS = _counter("cached_tokens", "Tokens that those rounds found in the cache.")
CACHE_BYTES = Gauge("juece_cache_bytes", "Model state kept by all workers.", registry=REGISTRY)
WORKERS = Gauge("juece_workers_ready", "Workers that can take steps.", registry=REGISTRY)
RESTARTS = _counter("worker_restarts", "Workers that died or hung.")
OUT_OF_MEMORY = _counter("out_of_memory", "Steps that ran out of memory and were split.")
RELOADS = _counter("reloads", "Attempts to reload the models.", "outcome")
CREDENTIAL_RELOADS = _counter("credential_reloads", "Attempts to reload keys and certificates.", "outcome")
DROPPED_LINES = _counter("dropped_log_lines", "Lines of the log that nobody read in time.")
EVICTIONS = _counter("evictions", "Streams and idle HTTP connections that were ended to make room.", "kind")

ANSWERS = _counter("answers", "Answers to watched questions.", "model", "question", "answer")
ANSWER_CONFIDENCE = Histogram(
    "juece_answer_confidence",
    "The confidence of those answers.",
    ["model", "question"],
    registry=REGISTRY,
    buckets=[tenths / 10 for tenths in range(1, 11)],
)

# An alert on an increase misses the first count of a series that did not exist before it.
for _metric, _labels in (
    (RELOADS, ("done", "failed")),
    (CREDENTIAL_RELOADS, ("done", "failed")),
    (EVICTIONS, ("stream", "connection")),
):
    for _label in _labels:
        _metric.labels(_label)
for _label in ("OK", "INVALID_ARGUMENT", "INTERNAL"):
    STREAM_ITEMS.labels(_label, "", "")
INPUT_TOKENS.labels("", "")
