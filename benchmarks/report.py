"""Turn a run's measurements into tables, verdicts on the targets, and a chart."""

import statistics
from collections.abc import Iterable, Iterator
from pathlib import Path

import pydantic

MAIN = ("single", "triage", "document", "bulk", "intents")
GB = 1e9


class Record(pydantic.BaseModel):
    """What one server did in one heat. Times of the same heat and index are of the same requests."""

    family: str
    precision: str
    heat: int
    startup: float
    peak: int | None = None
    allowance: int | None = None  # of Juece: the memory that it aims to stay within
    times: dict[str, list[float]] = {}  # by workload: seconds a request, in each turn
    drift: float | None = None  # the greatest difference in a probability from the heat's first server

    @property
    def name(self) -> str:
        return f"{self.family}, {self.precision}"

    @property
    def ours(self) -> bool:
        return self.family.startswith("Juece")


class LongPrompt(pydantic.BaseModel):
    tokens: int
    seconds: float
    extra: int | None  # peak memory beyond the weights
    refusal: float  # seconds to refuse a longer one


class Run(pydantic.BaseModel):
    model: str
    machine: str
    judged: bool  # the targets are set for the 0.8B shape in bfloat16
    weights: int  # that each token is multiplied by
    limits: dict[str, float] = {}  # by precision: seconds a token
    tokens: dict[str, list[tuple[float, float]]] = {}  # by workload: in all, and computed, in each turn
    records: list[Record] = []
    long_prompt: LongPrompt | None = None

    def rows(self) -> list[Record]:
        """Each server once, from its first heat. Ours come first."""
        first = {record.name: record for record in reversed(self.records)}
        return sorted(first.values(), key=lambda record: (not record.ours, record.family, record.precision))

    def limit(self, precision: str, workload: str) -> float:
        return self.limits[precision] * statistics.mean(computed for _, computed in self.tokens[workload])

    def speedup(self, name: str, peers: Iterable[Record], workload: str) -> float:
        """Against the fastest of the peers: the median ratio over the requests that both answered."""
        return min(
            statistics.median(t / o for t, o in zip(peer.times[workload], ours.times[workload], strict=False))
            for peer in peers
            for ours in self.records
            if (ours.name, ours.heat) == (name, peer.heat)
        )


def markdown(run: Run) -> str:
    parts = [f"Model: {run.model}. Machine: {run.machine}."]
    parts += ["Mean milliseconds a request, and in brackets the number of turns timed:", table(_times(run))]
    if len(ratios := list(_ratios(run))) > 1:
        parts += ["How many times as fast Juece is, with any target in brackets:", table(ratios)]
    parts += ["Start-up, memory and answers:", table(_resources(run))]
    if long := run.long_prompt:
        extra = "unknown" if long.extra is None else verdict(long.extra / GB, 2 if run.judged else None, True)
        parts.append(
            f"A prompt of {long.tokens:,} tokens, sent after the workloads, took {long.seconds:.1f} s. "
            f"Peak memory beyond the weights, in GB: {extra}. "
            f"A longer prompt was refused in {long.refusal * 1e3:.0f} ms."
        )
    return "\n\n".join(parts)


def _times(run: Run) -> Iterator[list[str]]:
    def cell(times: list[float] | None) -> str:
        return f"{statistics.mean(times) * 1e3:,.0f} ({len(times)})" if times else "–"

    yield ["", *run.tokens]
    means = [map(statistics.mean, zip(*turns, strict=True)) for turns in run.tokens.values()]
    yield ["Tokens; computed by Juece", *("{:,.0f}; {:,.0f}".format(*pair) for pair in means)]
    for record in run.rows():
        yield [record.name, *(cell(record.times.get(workload)) for workload in run.tokens)]
    for precision, seconds in run.limits.items():
        name = f"Limit, {precision} ({2 * run.weights / seconds / 1e9:,.0f} GOP/s)"
        yield [name, *(f"{run.limit(precision, workload) * 1e3:,.0f}" for workload in run.tokens)]


def _ratios(run: Run) -> Iterator[list[str]]:
    peers = [record for record in run.rows() if not record.ours]
    workloads = [workload for workload in run.tokens if peers and workload in peers[0].times]
    stock = [peer for peer in peers if peer.family == "transformers"]
    exact = [peer for peer in peers if peer.precision not in ("int8", "Q8_0")]
    yield ["", "against", *workloads]
    for record in run.rows():
        if record.family == "Juece GGUF":
            same = [peer for peer in peers if peer.name == f"llama-server, {record.precision}"]
            contests = [("llama-server, same file", same, (1, 1, 1, 1, 1))]
        elif record.name == "Juece, int8":
            everyone = len(peers) > len(stock)
            contests = [("the fastest peer", peers, (3, 3, 3, 2.5, 2.5) if everyone else ())]
        elif record.ours:
            contests = [("transformers", stock, (2, 4.5, 9, 2))]
            if exact != stock:
                contests.append(("the fastest unquantised peer", exact, (2, 2, 2, 1.7, 1.7)))
        else:
            continue
        for against, rivals, goals in contests:
            targets = dict(zip(MAIN, goals, strict=False)) if run.judged else {}
            cells = (verdict(run.speedup(record.name, rivals, name), targets.get(name)) for name in workloads)
            if rivals:
                yield [record.name, against, *cells]


def _resources(run: Run) -> Iterator[list[str]]:
    yield ["", "start-up, s", "peak memory, GB", "greatest difference in a probability"]
    for record in run.rows():
        startup = verdict(record.startup, 15 if record.ours and run.judged else None, True)
        peak = record.peak and verdict(record.peak / GB, record.allowance and record.allowance / GB, True)
        yield [record.name, startup, peak or "–", "–" if record.drift is None else f"{record.drift:.3f}"]


def verdict(value: float, target: float | None, ceiling: bool = False) -> str:
    if target is None:
        return f"{value:.2f}"
    if value <= target if ceiling else value >= target:
        return f"{value:.2f} ({target:.3g})"
    digits = 3 if round(value, 2) == target else 2
    return f"**{value:.{digits}f} ({target:.3g}, missed)**"


def table(rows: Iterable[list[str]]) -> str:
    header, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body])


def chart(run: Run, path: Path) -> None:
    """A panel for each workload that the peers can run."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    rows = run.rows()
    workloads = [workload for workload in run.tokens if all(workload in record.times for record in rows)]
    if not workloads:
        return
    figure = Figure(figsize=(2 + 1.8 * len(workloads), 1.2 + 0.3 * len(rows)), layout="constrained")
    colours = [{"Juece": "#1f62b4", "Juece GGUF": "#86b4e6"}.get(record.family, "#b3b3b3") for record in rows]
    panels = figure.subplots(1, len(workloads), sharey=True, squeeze=False)[0]
    for panel, workload in zip(panels, workloads, strict=True):
        rates = [1 / statistics.mean(record.times[workload]) for record in rows]
        panel.bar_label(
            panel.barh([record.name for record in rows], rates, color=colours), fmt="%.2g", padding=2
        )
        panel.set(title=workload, xticks=[], xlim=(0, 1.3 * max(rates)))
        panel.spines[["top", "right", "bottom"]].set_visible(False)
        panel.tick_params(length=0)
    panels[0].invert_yaxis()
    figure.suptitle(f"Requests a second: {run.model}, {run.machine}")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "juece"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
