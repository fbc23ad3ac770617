"""Replays a file into a folder."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from rich.console import Console

from cmdrift_worker.console import compile_notice, progress_bar, say_notes
from cmdrift_worker.decode.files import FileSource, open_file
from cmdrift_worker.errors import UserError
from cmdrift_worker.processing.outputs import Outputs
from cmdrift_worker.processing.processor import Processor
from cmdrift_worker.replay.folder import writing_to
from cmdrift_worker.replay.printer import ReplayPrinter
from cmdrift_worker.replay.replayer import replay_chunks, start_replayers
from cmdrift_worker.replay.results import conclude, folder_of, prepare, write_results
from cmdrift_worker.settings.files import FileSettings
from cmdrift_worker.settings.replay import Variant


def replay_file(path: str, options: FileSettings, variants: list[Variant], out: Path) -> None:
    """Raises UserError if the file cannot be understood, or nothing in it can be learnt."""
    console, status = Console(), Console(stderr=True)
    printer = ReplayPrinter(console)
    with open_file(path, variants[0].settings, options) as source, writing_to(out):
        say_notes(console, source.notes)
        said = len(source.notes)
        records = source.settings.records  # with the label's column as it was found
        variants = [Variant(name, replace(each, records=records)) for name, each in variants]
        prepare(out, keep=path)
        with ExitStack() as stack:
            compile_notice(status)
            processors = [Processor(each.settings, source=source.name) for each in variants]
            replayers = start_replayers(stack, processors, lambda index: folder_of(out, index))
            with progress_bar(console if console.is_terminal else status, source.name) as show:
                for outputs in replay_chunks(replayers, source.chunks()):
                    if not options.stream_column:
                        _check_warmup(outputs, source)
                    printer.show(outputs)
                    show(source.progress(), processors[0].counts.read)
        say_notes(console, source.notes[said:])
        outcomes = [[replayer.outcome()] for replayer in replayers]
        results = write_results(out, source.name, source.notes, variants, outcomes)
    conclude(printer, results, out)


def _check_warmup(outputs: Outputs, source: FileSource) -> None:
    """A topic may get better records later. A file whose warm-up fails has the wrong label."""
    if failed := {n.code for n in outputs.notices} & {"continuous_target", "no_features"}:
        letter = next(d for d in outputs.dead_letters if d.cause in failed and d.stream)
        label = source.settings.records.label
        raise UserError(f"Cannot learn {label!r} from {source.name}: {letter.detail}.")
