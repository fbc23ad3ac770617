"""Replays a file into a folder."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from rich.console import Console

from cmdrift_worker.console import compile_notice, progress_bar, say_notes
from cmdrift_worker.decode.batch import Decoded
from cmdrift_worker.decode.files import FileSource, open_file
from cmdrift_worker.errors import UserError
from cmdrift_worker.processing.merge import merged
from cmdrift_worker.processing.outputs import Outputs
from cmdrift_worker.processing.processor import Processor
from cmdrift_worker.processing.spool import DiskSpool
from cmdrift_worker.replay.folder import writing_to
from cmdrift_worker.replay.printer import ReplayPrinter
from cmdrift_worker.replay.replayed_input import ReplayedInput, RowChecksums
from cmdrift_worker.replay.replayer import replay_chunks, start_replayers
from cmdrift_worker.replay.results import conclude, folder_of, prepare, write_results
from cmdrift_worker.report.commands import SelectCommands
from cmdrift_worker.settings.files import FileSettings
from cmdrift_worker.settings.replay import Variant


def replay_file(
    path: str, labels_path: str | None, options: FileSettings, variants: list[Variant], out: Path
) -> None:
    """Raises UserError if a file cannot be understood, or nothing in it can be learnt."""
    console, status = Console(), Console(stderr=True)
    printer = ReplayPrinter(console)
    settings = variants[0].settings.with_records(labels_topic=labels_path)
    with ExitStack() as files:
        source = files.enter_context(open_file(path, settings, options))
        rows = RowChecksums()
        chunks, labels = rows.noting(_timed(source)), None
        # With the label's column as it was found.
        records = replace(
            source.settings.records, stream_by="key" if options.stream_column else "topic"
        )
        if labels_path:
            labels = files.enter_context(open_file(labels_path, settings, options.for_labels()))
            chunks = merged({0: chunks, -1: labels.chunks()})
        files.enter_context(writing_to(out))
        say_notes(console, said := _notes(source, labels))
        variants = [Variant(name, replace(each, records=records)) for name, each in variants]
        prepare(out, keep=[path, labels_path])
        with ExitStack() as stack:
            compile_notice(status)
            processors = [
                Processor(each.settings, source=source.name, spool=DiskSpool()) for each in variants
            ]
            replayers = start_replayers(stack, processors, lambda index: folder_of(out, index))
            with progress_bar(console if console.is_terminal else status, source.name) as show:
                for outputs in replay_chunks(replayers, chunks):
                    if not options.stream_column:
                        _check_warmup(outputs, source)
                    printer.show(outputs)
                    show(source.progress(), processors[0].counts.read)
        notes = _notes(source, labels)  # with those that came up while reading
        say_notes(console, [note for note in notes if note not in said])
        outcomes = [[replayer.outcome()] for replayer in replayers]
        # A file of labels has its own name for them.
        found = settings if labels_path else variants[0].settings
        replayed = ReplayedInput.of_file(path, labels_path, found, options, rows)
        replayed.save(folder_of(out, index) for index in range(len(variants)))
        results = write_results(
            out, source.name, notes, variants, outcomes, SelectCommands.of_file(path)
        )
    conclude(printer, results, out)


def _notes(source: FileSource, labels: FileSource | None) -> list[str]:
    return source.notes + ([f"{labels.name}: {note}" for note in labels.notes] if labels else [])


def _timed(source: FileSource) -> Iterator[Decoded]:
    """Without times, no wait would ever end."""
    is_needed = bool(source.settings.join.wait)
    for decoded in source.chunks():
        if is_needed and decoded.records.ids and not decoded.records.times:
            raise UserError(
                f"--label-wait goes by time. Name the column of {source.name} with --time."
            )
        is_needed &= not decoded.records.ids
        yield decoded


def _check_warmup(outputs: Outputs, source: FileSource) -> None:
    """A topic may get better records later. A file whose warm-up fails has the wrong label."""
    if failed := {n.code for n in outputs.notices} & {
        "continuous_target",
        "no_features",
        "bad_label",
    }:
        letter = next(d for d in outputs.dead_letters if d.cause in failed and d.stream)
        label = source.settings.records.label
        raise UserError(f"Cannot learn {label!r} from {source.name}: {letter.detail}.")
