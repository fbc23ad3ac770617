"""Several settings over the same records: alarms, accuracy, speed, and who was sooner."""

from bisect import bisect_left
from statistics import median
from typing import ClassVar

from msgspec import Struct

from cmdrift.regression.amounts import amounts
from cmdrift_worker.report.episodes import Episode, StreamHistory
from cmdrift_worker.report.summary import VariantResult
from cmdrift_worker.text import counted


class Comparison(Struct, kw_only=True):
    """One variant, in comparison.json."""

    HEADINGS: ClassVar = (
        "Settings",
        "Changes",
        "Unconfirmed",
        "Extensions",
        "Harmful",
        "Same changes",
        "Accuracy",
        "Balanced",
        "Rows/CPU-s",
    )

    settings: str
    confirmed_changes: int
    unconfirmed_changes: int
    extensions: int
    harmful_extensions: int  # among those
    caught: int | None  # of the first variant's confirmed changes
    out_of: int  # how many of those there are
    rows_sooner: float | None  # the median over those; negative is later
    accuracy: float | None
    balanced_accuracy: float | None
    rmse: float | None = None  # for a numeric target, in their place
    mae: float | None = None
    rows_per_cpu_second: float

    def headings(self) -> list[str]:
        renamed = {} if self.rmse is None else {"Accuracy": "RMSE", "Balanced": "MAE"}
        return [renamed.get(heading, heading) for heading in self.HEADINGS]

    def cells(self) -> list[str]:
        caught = "" if self.caught is None else f"{self.caught:,} of {self.out_of:,}"
        if self.rows_sooner is not None:
            caught += f" ({how_soon(round(self.rows_sooner))})"
        counts = (
            self.confirmed_changes,
            self.unconfirmed_changes,
            self.extensions,
            self.harmful_extensions,
        )
        scores = ["" if a is None else f"{a:.1%}" for a in (self.accuracy, self.balanced_accuracy)]
        errors = [amounts(each)[0] for each in (self.rmse, self.mae) if each is not None]
        return [
            self.settings,
            *(f"{count:,}" for count in counts),
            caught,
            *(errors or scores),
            f"{self.rows_per_cpu_second:,.0f}",
        ]


def how_soon(rows: int | None) -> str:
    if not rows:
        return "no alarm" if rows is None else "at the same row"
    return f"{counted(abs(rows), 'row')} {'sooner' if rows > 0 else 'later'}"


def compare(results: list[VariantResult]) -> list[Comparison]:
    """Also notes, on each confirmed change of the first, how the others did."""
    first, *others = results
    leads = [None, *(_compare_alarms(first, other) for other in others)]
    changes = first.summary.confirmed_changes
    return [_row(result, each, changes) for result, each in zip(results, leads, strict=True)]


def _row(result: VariantResult, leads: list[int] | None, out_of: int) -> Comparison:
    summary = result.summary
    return Comparison(
        settings=result.name,
        confirmed_changes=summary.confirmed_changes,
        unconfirmed_changes=summary.unconfirmed_alarms,
        extensions=summary.harmless_extensions + summary.harmful_extensions + summary.input_faults,
        harmful_extensions=summary.harmful_extensions,
        caught=None if leads is None else len(leads),
        out_of=out_of,
        rows_sooner=median(leads) if leads else None,
        accuracy=summary.accuracy,
        balanced_accuracy=summary.balanced_accuracy,
        rmse=summary.rmse,
        mae=summary.mae,
        rows_per_cpu_second=summary.read / result.seconds if result.seconds else 0.0,
    )


def _compare_alarms(first: VariantResult, other: VariantResult) -> list[int]:
    theirs = {history.key: history for history in other.histories}
    window = max(each.settings.method.window for each in (first, other))
    leads = []
    for history in first.histories:
        alarms = _change_alarms(theirs.get(history.key))
        changes = history.having("change")
        for at, change in enumerate(changes):
            if change.alarm:
                alarm = _take_alarm(alarms, change, changes[at + 1 : at + 2], window)
                lead = None if alarm is None else change.noticed - alarm
                change.variants.append((other.name, lead))
                leads += [] if lead is None else [lead]
    return leads


def _change_alarms(history: StreamHistory | None) -> list[int]:
    episodes = history.episodes if history else []
    return sorted(each.noticed for each in episodes if each.alarm and each.last.kind == "change")


def _take_alarm(
    alarms: list[int], change: Episode, following: list[Episode], window: int
) -> int | None:
    """The first alarm from the change's onset on, if it comes within reach and before the next."""
    row = change.noticed
    reach = min([row + 2 * window, *(max(each.onset, row + 1) for each in following)])
    # The onset is only an estimate, and a quicker detector may beat it.
    at = bisect_left(alarms, change.onset - window // 5)
    return alarms.pop(at) if at < len(alarms) and alarms[at] < reach else None
