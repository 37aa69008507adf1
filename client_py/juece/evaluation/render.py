"""A report for people: tables for a terminal, and one page of HTML with no script and nothing to fetch."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from datetime import datetime
from typing import Any, NamedTuple

import jinja2

from juece.routing import Thresholds

MATRIX_OPTIONS, LISTED_OPTIONS, PAGE_COLUMNS = 16, 200, 8

# Each column's heading and format.
_DECISIONS = {
    "decisions": ("Decisions", ","),
    "soft": ("Soft", ","),
    "accuracy": ("Accuracy", ".1%"),
    "constant_accuracy": ("Constant", ".1%"),
    "constant_answer": ("Always", ""),
    "micro_f1": ("Micro F1", ".1%"),
    "macro_f1": ("Macro F1", ".1%"),
    "constant_macro_f1": ("Constant F1", ".1%"),
    "ece": ("ECE", ".1%"),
    "nll": ("NLL", ".3f"),
    "brier": ("Brier", ".3f"),
    "score_mae": ("Score MAE", ".3f"),
    "constant_score_mae": ("Constant MAE", ".3f"),
    "flip_rate": ("Flips", ".1%"),
}
_OPTIONS = {
    "option": ("Option", ""),
    "labels": ("Labels", ","),
    "answers": ("Answers", ","),
    "precision": ("Precision", ".1%"),
    "recall": ("Recall", ".1%"),
    "f1": ("F1", ".1%"),
    "threshold": ("Threshold", ".3g"),
    "best_threshold": ("Best here", ".3g"),
}
_SPANS = {
    "gold_spans": ("Gold spans", ","),
    "found_spans": ("Found", ","),
    "span_precision": ("Precision", ".1%"),
    "span_recall": ("Recall", ".1%"),
    "span_f1": ("Span F1", ".1%"),
}


class Table(NamedTuple):
    headings: list[str]
    rows: list[list[str]]
    note: str = ""


def tables(report: Mapping[str, Any]) -> Iterator[Table]:
    for title, part, columns in (("Question", "by_question", _DECISIONS), ("Type", "by_type", _SPANS)):
        if groups := list(report[part].items()):
            yield _table(title, groups + [("All", report["overall"])] * (len(groups) > 1), columns)
            sources = [(name, row) for name, row in report["by_source"].items() if any(map(row.get, columns))]
            if len(sources) > 1:
                yield _table("Source", sources, columns)
    if report["by_option"]:
        yield _options(report["by_option"])
    if comparison := report["comparison"]:
        yield _comparison(comparison)
    if report["errors"]:
        yield Table(
            ["Error", "Count", "First id"],
            [[one["message"], f"{one['count']:,}", one["first_id"]] for one in report["errors"]],
            f"Cases that failed, and are in no metric: {report['overall']['failed']:,}.",
        )


def page_tables(report: Mapping[str, Any]) -> Iterator[Table]:
    """A table that is too wide for a page comes in halves, which both have its first column."""
    for table in tables(report):
        cut = len(table.headings) // 2 + 1
        if len(table.headings) <= PAGE_COLUMNS:
            yield table
            continue
        for part, note in ((slice(1, cut), table.note), (slice(cut, None), "")):
            headings, *rows = ([row[0], *row[part]] for row in (table.headings, *table.rows))
            yield Table(headings, rows, note)


def certificates(report: Mapping[str, Any], thresholds: Thresholds) -> Iterator[dict[str, Any]]:
    """Each question's, and then each of its tags'. Rows are `left_out` for sharing a parent or an id."""
    for ask, whole in thresholds.certificates.items():
        counts = report["by_question"][ask.name]
        left_out = counts["decisions"] + counts["failed"] - whole.rows
        yield {"name": ask.name, "tag": None, "left_out": left_out, **asdict(whole)}
        for tag, own in whole.tags.items():
            yield {"name": ask.name, "tag": tag, "left_out": 0, **asdict(own)}


def html(report: Mapping[str, Any], data: Iterable[str] = (), thresholds: Thresholds | None = None) -> str:
    """`data` names the files that were scored. Without it, the page names the rows' sources."""
    loader = jinja2.PackageLoader("juece.evaluation", "")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    page = environment.get_template("report.html")
    return page.render(
        report=report,
        data=", ".join(data) or ", ".join(report["by_source"]),
        date=f"{datetime.now().astimezone():%Y-%m-%d %H:%M %z}",
        tables=page_tables(report),
        certificates=list(certificates(report, thresholds)) if thresholds else [],
        matrix=matrix,
        percent="{:.1%}".format,
    )


def _table(title: str, groups: list[tuple[str, Any]], columns: Mapping[str, tuple[str, str]]) -> Table:
    def has_news(key: str) -> bool:
        return any(row[key] if key == "soft" else row.get(key) is not None for _, row in groups)

    shown = {key: column for key, column in columns.items() if has_news(key)}
    rows = [
        [name, *(_cell(row.get(key), form, row.get(f"{key}_interval")) for key, (_, form) in shown.items())]
        for name, row in groups
    ]
    note = "Constant is the score of giving every row the same answer." * ("constant_accuracy" in shown)
    note += " Accuracy counts a row of tags as right only if all are." * ("micro_f1" in shown)
    return Table([title, *(heading for heading, _ in shown.values())], rows, note)


def _options(by_option: Mapping[str, Mapping[str, Any]]) -> Table:
    rows, hidden = [], 0
    for question, options in by_option.items():
        used = [(question, row | {"option": key}) for key, row in options.items() if row["f1"] is not None]
        if len(used) > LISTED_OPTIONS:
            hidden += len(used) - LISTED_OPTIONS
            used = sorted(used, key=lambda pair: -pair[1]["labels"])[:LISTED_OPTIONS]
        rows += used
    note = f"Rarer options, which only the JSON has: {hidden:,}." * bool(hidden)
    return _table("Question", rows, _OPTIONS)._replace(note=note)


def _comparison(comparison: Mapping[str, Any]) -> Table:
    rows = []
    for key, one in comparison["metrics"].items():
        heading, form = (_DECISIONS | _SPANS)[key]
        change = _cell(one["change"], f"+{form}", one["interval"])
        rows.append([heading, _cell(one["baseline"], form), _cell(one["run"], form), change])
    note = (
        "{paired:,} pairs with {baseline[model]}: {changed:,} answers changed, {fixed:,} to right and "
        "{broken:,} to wrong. Cases with no pair: {unpaired:,}."
    )
    return Table(["Comparison", "Baseline", "This run", "Change"], rows, note.format_map(comparison))


def _cell(value: float | str | None, form: str, interval: tuple[float, float] | None = None) -> str:
    if value is None:
        return "-"
    return f"{value:{form}}" + (f" ({interval[0]:{form}} to {interval[1]:{form}})" if interval else "")


def matrix(details: Mapping[str, Any]) -> dict[str, Any]:
    """Of many options, those in the commonest mistakes. A last column, None, gathers the other answers."""
    ranked = sorted(details["confusion"], key=lambda cell: cell["gold"] == cell["answer"])
    seen = list(dict.fromkeys(cell[side] for cell in ranked for side in ("gold", "answer")))
    kept = set(seen[:MATRIX_OPTIONS])
    counts, totals = Counter[tuple[str, str | None]](), Counter[str]()
    for cell in ranked:
        counts[cell["gold"], cell["answer"] if cell["answer"] in kept else None] += cell["count"]
        totals[cell["gold"]] += cell["count"]
    options = [key for key in details["options"] if key in kept]
    columns = options + [None] * (len(seen) > len(kept))
    return {"rows": options, "columns": columns, "counts": counts, "totals": totals, "seen": len(seen)}
