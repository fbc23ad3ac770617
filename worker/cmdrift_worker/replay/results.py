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
from cmdrift_worker.report.comparison import Comparison, compare
from cmdrift_worker.report.page import write_report
from cmdrift_worker.report.summary import Summary, VariantResult, summarize
from cmdrift_worker.settings.processing import Settings
from cmdrift_worker.settings.replay import Variant

SCRATCH = ".cmdrift-partitions-"


class ReplayResult(NamedTuple):
    """Of the first variant, and how the others compare with it."""

    summary: Summary
    comparison: list[Comparison]
    settings: Settings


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
    out: Path, source: str, notes: list[str], variants: list[Variant], outcomes: list[list[Outcome]]
) -> ReplayResult:
    """`outcomes` has, for each variant, one for each partition."""
    results = [
        VariantResult(
            variant.name,
            variant.settings,
            summarize(source, [(each.counts, each.streams, each.recording) for each in found]),
            [each.recording for each in found],
            sum(each.seconds for each in found),
        )
        for variant, found in zip(variants, outcomes, strict=True)
    ]
    rows = compare(results) if len(results) > 1 else []
    if rows:
        _write_json(out / "comparison.json", rows)
    for index, result in enumerate(results):
        folder = folder_of(out, index)
        if index:
            write_report(folder / "report.html", [result], [*notes, f"With {result.name}."], [])
        else:
            write_report(folder / "report.html", results, notes, rows)
        _write_json(folder / "summary.json", result.summary)  # Last: it says that all is there.
    return ReplayResult(results[0].summary, rows, variants[0].settings)


def conclude(
    printer: ReplayPrinter, results: ReplayResult, out: Path, may_be_empty: bool = False
) -> None:
    """Tell how it went. Raises UserError if nothing could be learnt."""
    summary, label = results.summary, results.settings.records.label or "label"
    if summary.waiting and results.settings.join.wait:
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
    printer.conclude(summary, results.comparison, out)


def _write_json(path: Path, value: object) -> None:
    path.write_bytes(msgspec.json.format(to_json(value)) + b"\n")
