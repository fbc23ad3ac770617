"""The end of every replay: summary.json, the comparison and report.html."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from cmdrift_worker.errors import UserError
from cmdrift_worker.processing.messages import to_json
from cmdrift_worker.replay.folder import FILES, clear
from cmdrift_worker.replay.printer import ReplayPrinter
from cmdrift_worker.replay.replayer import Outcome
from cmdrift_worker.report import conclusion
from cmdrift_worker.report.commands import SelectCommands
from cmdrift_worker.report.comparison import Comparison, compare
from cmdrift_worker.report.page import write_report
from cmdrift_worker.report.summary import VariantResult, summarize
from cmdrift_worker.settings.replay import Variant

SCRATCH = ".cmdrift-partitions-"


class ReplayResult(NamedTuple):
    """Of the first variant, and how the others compare with it."""

    result: VariantResult
    comparison: list[Comparison]
    commands: SelectCommands | None


def folder_of(out: Path, variant: int) -> Path:
    return out / "compare" / str(variant) if variant else out


def prepare(out: Path, keep: Iterable[str | None] = ()) -> None:
    """Remove what an earlier replay wrote, so that none of it passes for this one's."""
    out.mkdir(parents=True, exist_ok=True)
    variants = [path for path in out.glob("compare/*") if path.name.isdigit() and path.is_dir()]
    ours = {(folder / name).resolve() for folder in (out, *variants) for name in FILES}
    for path in (path for path in keep if path and Path(path).resolve() in ours):
        raise UserError(f"Replaying {path} into {out} would overwrite it; choose another --out.")
    for folder in (out, *variants):
        clear(folder)
    for leftover in out.glob(f"{SCRATCH}*"):  # of a replay that was killed
        shutil.rmtree(leftover)
    for folder in (*variants, out / "compare"):
        with suppress(OSError):  # It holds the user's own files, or is not there.
            folder.rmdir()


def write_results(
    out: Path,
    source: str,
    notes: list[str],
    variants: list[Variant],
    outcomes: list[list[Outcome]],
    commands: SelectCommands | None = None,
) -> ReplayResult:
    """`outcomes` has, for each variant, one for each partition."""
    results = [
        VariantResult(
            variant.name,
            variant.settings,
            summarize(
                source,
                variant.settings,
                [(each.counts, each.streams, each.recording) for each in found],
            ),
            [each.recording for each in found],
            sum(each.seconds for each in found),
        )
        for variant, found in zip(variants, outcomes, strict=True)
    ]
    rows = compare(results) if len(results) > 1 else []
    if rows:
        _write_json(out / "comparison.json", rows)
    for index, result in enumerate(results):
        folder, result.summary.conclusion = folder_of(out, index), conclusion.conclude(result)
        # A topic's folder is often made in a pod and copied out, so its files name no path.
        offered = commands and (commands if commands.is_topic else commands.of_folder(folder))
        write_report(folder / "report.html", results, index, notes, rows, offered)
        _write_json(folder / "summary.json", result.summary)  # Last: it says that all is there.
    return ReplayResult(results[0], rows, commands and commands.of_folder(out))


def conclude(
    printer: ReplayPrinter, results: ReplayResult, out: Path, may_be_empty: bool = False
) -> None:
    """Tell how it went. Raises UserError if nothing could be learnt."""
    summary, settings = results.result.summary, results.result.settings
    label = settings.records.label or "label"
    if summary.waiting and settings.join.wait:
        may_be_empty = True
    elif summary.read > summary.repeats:
        may_be_empty = False
    if not (summary.applied or may_be_empty):
        reason = "every record was dead-lettered"
        if not summary.read:
            reason = "it has no records"
        elif summary.waiting:
            reason = f"no record has a label in {label!r}; set --label, or --task unlabelled"
        raise UserError(f"Cannot learn from {summary.source}: {reason}.")
    printer.conclude(*results, out)


def _write_json(path: Path, value: object) -> None:
    path.write_bytes(msgspec.json.format(to_json(value)) + b"\n")
