"""Results in words, for a terminal."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console

from cmdrift.results import Event, Region
from worker.outputs import Outputs
from worker.text import counted, printable

if TYPE_CHECKING:
    from worker.replay.summary import Summary
    from worker.report.comparison import Row

_STYLES = {"info": "dim", "warning": "yellow", "error": "red"}
_MOST_LINES = {"episodes": 15, "notices": 10, "dead letters": 3}


def say(console: Console, text: str, style: str | None = None) -> None:
    """Print lines that may hold users' text."""
    console.print(text, style=style, markup=False, highlight=False, emoji=False, soft_wrap=True)


def compile_notice(console: Console) -> None:
    """On the first run, compile the kernels and say why that takes a while."""
    from cmdrift.precompile import is_cached

    if not is_cached():
        from cmdrift.precompile import compile_kernels

        say(console, "Compiling the numeric kernels. This happens once, and takes about a minute.")
        compile_kernels()


@contextmanager
def progress_bar(console: Console, title: str) -> Iterator[Callable[[float | None, int], None]]:
    """Gives a function that takes the share done, if known, and the records so far."""
    if not console.is_terminal:
        yield lambda share, records: None
        return
    from rich import progress

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[records]:,} records"),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        refresh_per_second=4,
    ) as bar:
        task = bar.add_task(printable(title), total=None, records=0)
        yield lambda share, records: bar.update(
            task, total=share and 1.0, completed=share or 0, records=records
        )


def describe_event(event: Event) -> str:
    what = f"{event.kind} {event.status}"
    if event.status == "opened":
        what += f" by {event.detector}, from about row {event.onset:,}"
    elif event.status == "closed" and not event.confirmed:
        what += ", unconfirmed"
    return printable(f"Stream {event.stream}, row {event.position:,}: {what}")


def describe_region(region: Region) -> str:
    """A line about its size, and a line for each rule."""
    size = (
        f"  {'Final' if region.final else 'Provisional'} region: {len(region.current_ids):,} "
        f"current and {len(region.previous_ids):,} previous records"
    )
    if region.user_accuracy is not None:
        size += f"; your model's accuracy there is {region.user_accuracy:.1%}"
    return "\n".join([size, *(f"    {printable(rule.text)}" for rule in region.rules)])


class Narrator:
    """Tells of a replay as it runs. After the first few of a kind, the files have the rest."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._told: Counter[str] = Counter()
        self._open: dict[str, list[str]] = {}  # the lines of each episode that is not yet over

    def tell(self, outputs: Outputs) -> None:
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
            elif event.status == "confirmed" and event.episode in self._open:
                self._open[event.episode][0] += f"; {event.kind} confirmed at {event.position:,}"
        for region in outputs.regions:
            if region.episode in self._open:
                self._open[region.episode][1] = describe_region(region)
                if region.final:
                    say(self._console, "\n".join(self._open.pop(region.episode)))

    def conclude(self, summary: "Summary", comparison: list["Row"], out: Path) -> None:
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


def describe_comparison(rows: list["Row"]) -> str:
    table = [rows[0].HEADINGS, *(list(map(printable, row.cells())) for row in rows)]
    first, *others = (max(map(len, column)) for column in zip(*table, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, others)]) for name, *cells in table
    )


def describe_summary(summary: "Summary") -> str:
    records = f"{summary.read:,} read, {summary.applied:,} applied"
    records += f", {summary.dead_lettered:,} dead-lettered"
    if causes := sorted(summary.dead_letter_causes.items()):
        records += f" ({', '.join(f'{count:,} {cause}' for cause, count in causes)})"
    if summary.waiting:
        records += f", {summary.waiting:,} still without a label"
    accuracy = "no model: there were too few labelled rows to end the warm-up"
    if not summary.read:
        accuracy = "none: the range holds no records"
    if summary.accuracy is not None:
        accuracy = f"{summary.accuracy:.1%} of {summary.scored:,} predictions"
    if summary.user_accuracy is not None:
        accuracy += f"; your own model's is {summary.user_accuracy:.1%}"
    episodes = counted(summary.episodes, "episode")
    extensions = summary.confirmed_episodes - summary.confirmed_changes
    kinds = f" ({counted(summary.confirmed_changes, 'change')}, {counted(extensions, 'extension')})"
    kinds *= bool(extensions)
    lines = {
        "Records": records,
        "Drift": f"{episodes}, {summary.confirmed_episodes:,} confirmed{kinds}",
        "Accuracy": accuracy,
    }
    if len(summary.streams) > 1:
        evicted = f", and {summary.evicted_streams:,} evicted" * bool(summary.evicted_streams)
        lines["Streams"] = f"{len(summary.streams):,}{evicted}"
    if missing := sum(stream.missing_values for stream in summary.streams):
        lines["Missing"] = f"{missing:,} values"
    return "\n".join(f"{name:<9} {text}" for name, text in lines.items())
