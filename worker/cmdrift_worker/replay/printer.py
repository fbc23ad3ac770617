"""Prints what a replay finds as it runs, and its summary at the end."""

from collections import Counter
from pathlib import Path

from rich.console import Console

from cmdrift.performance.wording import NAMES, basis
from cmdrift.regression.amounts import rmse_and_mae
from cmdrift.results import Notice
from cmdrift_worker.console import kind_of, say
from cmdrift_worker.processing.outputs import DeadLetter, Outputs
from cmdrift_worker.report import wording
from cmdrift_worker.report.commands import SelectCommands
from cmdrift_worker.report.comparison import Comparison
from cmdrift_worker.report.conclusion import next_steps, streams_of
from cmdrift_worker.report.summary import Summary, VariantResult
from cmdrift_worker.text import counted, printable

_STYLES = {"info": "dim", "warning": "yellow", "error": "red"}
_FIGURES = "roc_auc", "average_precision", "log_loss"
_MOST_LINES = {"episodes": 15, "notices": 10, "dead letters": 3}


class ReplayPrinter:
    """After the first few of a kind, the files have the rest."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._told: Counter[str] = Counter()
        self._routine: set[str] = set()  # texts that were shown

    def show(self, outputs: Outputs) -> None:
        """Episodes' figures change while they are open, so only the conclusion gives them."""
        self.show_input(outputs.notices, outputs.dead_letters)
        for event in outputs.events:
            is_grave = event.harmful or event.kind == "change" or event.basis == "arrivals"
            if event.status == "confirmed" and is_grave and self._has_room("episodes"):
                where = f"Stream {event.stream}, {wording.unit(event)} {event.position:,}"
                say(self._console, printable(f"{where}: {kind_of(event)} confirmed"), "dim")

    def show_input(self, notices: list[Notice], dead_letters: list[DeadLetter]) -> None:
        for notice in notices:
            # Routine notices must not crowd out the others, and many streams have the same.
            if notice.text not in self._routine and self._has_room("notices", notice.level):
                self._routine.update([notice.text] * (notice.level == "info"))
                text = printable(f"Stream {notice.stream}: {notice.text}")
                say(self._console, text, _STYLES[notice.level])
        for letter in dead_letters:
            if self._has_room("dead letters", letter.cause):
                where = f" of partition {letter.partition}" * bool(letter.partition)
                text = f"Record {letter.offset:,}{where} was dead-lettered: {letter.detail}."
                say(self._console, printable(text), "yellow")

    def conclude(
        self,
        result: VariantResult,
        comparison: list[Comparison],
        commands: SelectCommands | None,
        out: Path,
    ) -> None:
        conclusion = result.conclusion
        say(self._console, f"\n{conclusion.headline}", "bold")
        for line in describe_findings(result):
            say(self._console, printable(line))
        say(self._console, f"\n{conclusion.advice} {conclusion.reason}".rstrip(), "bold")
        for purpose, command in (steps := next_steps(result, commands)):
            say(self._console, f"  {printable(purpose)}:\n    {command}")
        if steps and commands and commands.note:
            say(self._console, f"  {commands.note}")
        if comparison:
            say(self._console, f"\n{describe_comparison(comparison)}")
        say(self._console, f"\n{describe_summary(result.summary)}")
        say(self._console, printable(f"Outputs   {out}"))
        say(self._console, printable(f"Report    {out / 'report.html'}"))

    def _has_room(self, kind: str, detail: str = "") -> bool:
        self._told[kind + detail] += 1
        return self._told[kind + detail] <= _MOST_LINES[kind]


def describe_findings(result: VariantResult) -> list[str]:
    lines = []
    for episode in result.findings:
        name = wording.name(episode, result.summary.stream_count > 1)
        when = wording.began(episode) + wording.noticed(episode)
        lines.append(f"  {name[0].upper()}{name[1:]}. {when}.")
        texts = [*(rule.text for rule in episode.region.rules), *wording.effects(episode)]
        lines += [f"    {text}" for text in texts]
    if more := result.conclusion.more_episodes:
        lines.append(f"  ... and {more:,} more.")
    return lines + [f"  {sentence}" for sentence in result.conclusion.details]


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
    if any(stream.is_watched for stream in summary.streams):
        accuracy = "none: without labels, only the inputs were watched"
    if not summary.read:
        accuracy = "none: the range holds no records"
    if summary.accuracy is not None:
        accuracy = f"{summary.accuracy:.1%} of {summary.scored:,} predictions"
        accuracy += f" ({summary.balanced_accuracy:.1%} balanced)"
    if summary.user_accuracy is not None:
        accuracy += f"; your own model's is {summary.user_accuracy:.1%}"
        accuracy += f" ({summary.user_balanced_accuracy:.1%} balanced)"
    lines = {"Records": records}
    if summary.labels:
        parts = f"{summary.records:,}, and {counted(summary.labels, 'label')} apart"
        lines = {
            "Records": f"{parts}; {counted(summary.learnt, 'row')} learnt",
            "Messages": records,
        }
    lines |= {"Drift": _describe_episodes(summary), "Accuracy": accuracy}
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
    if summary.stream_count > 1:
        evicted = f", with {counted(summary.evicted_streams, 'eviction')}"
        lines["Streams"] = streams_of(summary) + evicted * bool(summary.evicted_streams)
    if missing := sum(stream.missing_values for stream in summary.streams):
        lines["Missing"] = f"{missing:,} values"
    return "\n".join(f"{name:<9} {text}" for name, text in lines.items())


def _describe_episodes(summary: Summary) -> str:
    counts = {
        "confirmed change": summary.confirmed_changes,
        "harmful extension": summary.harmful_extensions,
        "input fault": summary.input_faults,
        "extension": summary.harmless_extensions,
        "unconfirmed alarm": summary.unconfirmed_alarms,
    }
    kinds = ", ".join(counted(count, noun) for noun, count in counts.items() if count)
    if summary.merged_episodes:
        kinds += f", and {summary.merged_episodes:,} merged into those"
    return counted(summary.episodes, "episode") + f": {kinds}" * bool(kinds)
