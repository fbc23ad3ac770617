"""Prints what a replay finds as it runs, and its summary at the end."""

from collections import Counter
from pathlib import Path

from rich.console import Console

from cmdrift.performance.wording import NAMES, basis
from cmdrift.regression.amounts import rmse_and_mae
from cmdrift_worker.console import describe_event, describe_region, kind_of, say
from cmdrift_worker.processing.outputs import Outputs
from cmdrift_worker.report.comparison import Comparison
from cmdrift_worker.report.summary import Summary
from cmdrift_worker.text import counted, harm, printable

_STYLES = {"info": "dim", "warning": "yellow", "error": "red"}
_FIGURES = "roc_auc", "average_precision", "log_loss"
_MOST_LINES = {"episodes": 15, "notices": 10, "dead letters": 3}


class ReplayPrinter:
    """After the first few of a kind, the files have the rest."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._told: Counter[str] = Counter()
        self._open: dict[str, list[str]] = {}  # the lines of each episode that is not yet over
        self._harmful: set[str] = set()  # episodes whose lines already say so

    def show(self, outputs: Outputs) -> None:
        for notice in outputs.notices:
            # Routine notices must not crowd out the others.
            if self._has_room("notices", notice.level):
                text = printable(f"Stream {notice.stream}: {notice.text}")
                say(self._console, text, _STYLES[notice.level])
        for letter in outputs.dead_letters:
            if self._has_room("dead letters", letter.cause):
                where = f" of partition {letter.partition}" * bool(letter.partition)
                text = f"Record {letter.offset:,}{where} was dead-lettered: {letter.detail}."
                say(self._console, printable(text), "yellow")
        for event in outputs.events:
            if event.status == "opened" and self._has_room("episodes"):
                self._open[event.episode] = [describe_event(event), ""]
            elif lines := self._open.get(event.episode):
                if event.status == "confirmed":
                    lines[0] += f"; {kind_of(event)} confirmed at {event.position:,}"
                if event.is_harmful_extension and event.episode not in self._harmful:
                    lines[0] += f"; it did harm: {harm(event)}"
            if event.is_harmful_extension and event.episode in self._open:
                self._harmful.add(event.episode)
        for region in outputs.regions:
            if region.episode in self._open:
                self._open[region.episode][1] = describe_region(region)
                if region.final:
                    say(self._console, "\n".join(self._open.pop(region.episode)))

    def conclude(self, summary: Summary, comparison: list[Comparison], out: Path) -> None:
        for lines in self._open.values():
            say(self._console, "\n".join(lines))
        if (untold := summary.episodes - _MOST_LINES["episodes"]) > 0:
            say(self._console, f"... and {untold:,} more episodes.")
        if comparison:
            say(self._console, f"\n{describe_comparison(comparison)}")
        say(self._console, f"\n{describe_summary(summary)}")
        say(self._console, printable(f"Outputs   {out}"))
        say(self._console, printable(f"Report    {out / 'report.html'}"))

    def _has_room(self, kind: str, detail: str = "") -> bool:
        self._told[kind + detail] += 1
        return self._told[kind + detail] <= _MOST_LINES[kind]


def describe_comparison(rows: list[Comparison]) -> str:
    table = [rows[0].headings(), *(list(map(printable, row.cells())) for row in rows)]
    first, *others = (max(map(len, column)) for column in zip(*table, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, others)]) for name, *cells in table
    )


def describe_summary(summary: Summary) -> str:
    records = f"{summary.read:,} read, {summary.applied:,} applied"
    records += f", {counted(summary.repeats, 'repeat')}" * bool(summary.repeats)
    for reason, count in sorted(summary.left_out.items()):
        records += f", {count:,} left out ({reason})"
    records += f", {summary.dead_lettered:,} dead-lettered"
    if causes := sorted(summary.dead_letter_causes.items()):
        records += f" ({', '.join(f'{count:,} {cause}' for cause, count in causes)})"
    if summary.waiting:
        records += f", {summary.waiting:,} still waiting"
    if summary.default_labels:
        records += f"; {summary.default_labels:,} got the default label"
    accuracy = "no model: there were too few labelled rows to end the warm-up"
    if summary.is_watched:
        accuracy = "none: without labels, only the inputs were watched"
    if not summary.read:
        accuracy = "none: the range holds no records"
    if summary.accuracy is not None:
        accuracy = f"{summary.accuracy:.1%} of {summary.scored:,} predictions"
        accuracy += f" ({summary.balanced_accuracy:.1%} balanced)"
    if summary.user_accuracy is not None:
        accuracy += f"; your own model's is {summary.user_accuracy:.1%}"
        accuracy += f" ({summary.user_balanced_accuracy:.1%} balanced)"
    episodes = counted(summary.episodes, "episode")
    extensions = summary.confirmed_episodes - summary.confirmed_changes
    kinds = f" ({counted(summary.confirmed_changes, 'change')}, {counted(extensions, 'extension')})"
    kinds *= bool(extensions)
    if summary.harmful_extensions:
        kinds += f"; the model failed in {counted(summary.harmful_extensions, 'harmful extension')}"
    if summary.input_faults:
        kinds += f"; {counted(summary.input_faults, 'input fault')}"
    lines = {
        "Records": records,
        "Drift": f"{episodes}, {summary.confirmed_episodes:,} confirmed{kinds}",
        "Accuracy": accuracy,
    }
    if theirs := summary.user_metrics:
        figures = [f"{NAMES[n]} {v:.3f}" for n in _FIGURES if (v := getattr(theirs, n)) is not None]
        lines["Score"] = printable(f"{', '.join(figures)}, on {basis(theirs)}")
    if (estimate := summary.estimate) and (area := estimate.roc_auc):
        figure = f"ROC AUC {area.value:.3f} ({area.low:.3f} to {area.high:.3f})"
        lines["Estimate"] = printable(f"{figure}, on the last {basis(estimate)}. {estimate.note}")
    if errors := rmse_and_mae(summary.rmse, summary.mae):
        if summary.accuracy is None:
            del lines["Accuracy"]
            errors += f" over {summary.scored:,} predictions"
        yours = rmse_and_mae(summary.user_rmse, summary.user_mae)
        lines["Errors"] = errors + f"; your own model's are {yours}" * bool(yours)
    if len(summary.streams) > 1:
        evicted = f", and {summary.evicted_streams:,} evicted" * bool(summary.evicted_streams)
        lines["Streams"] = f"{len(summary.streams):,}{evicted}"
    if missing := sum(stream.missing_values for stream in summary.streams):
        lines["Missing"] = f"{missing:,} values"
    return "\n".join(f"{name:<9} {text}" for name, text in lines.items())
