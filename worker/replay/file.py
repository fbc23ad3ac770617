"""Replays a file into a folder."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from rich.console import Console

from worker.console import Narrator, compile_notice, progress_bar, say
from worker.errors import UserError
from worker.files import FileSource, open_file
from worker.outputs import Outputs
from worker.processor import Processor
from worker.replay.folder import writing_to
from worker.replay.results import conclude, folder_of, prepare, write_results
from worker.replay.run import keep_pace, start_runs
from worker.replay.settings import Variant
from worker.settings import FileSettings
from worker.text import printable


def replay_file(path: str, options: FileSettings, variants: list[Variant], out: Path) -> None:
    """Raises UserError if the file cannot be understood, or nothing in it can be learnt."""
    console, status = Console(), Console(stderr=True)
    narrator = Narrator(console)
    with open_file(path, variants[0].settings, options) as source, writing_to(out):
        for note in source.notes:
            say(console, printable(note), "dim")
        records = source.settings.records  # with the label's column as it was found
        variants = [Variant(name, replace(each, records=records)) for name, each in variants]
        prepare(out, keep=path)
        with ExitStack() as stack:
            compile_notice(status)
            processors = [Processor(each.settings, source=source.name) for each in variants]
            runs = start_runs(stack, processors, lambda index: folder_of(out, index))
            with progress_bar(console if console.is_terminal else status, source.name) as show:
                for outputs in keep_pace(runs, source.chunks()):
                    if not options.stream_column:
                        _check_warmup(outputs, source)
                    narrator.tell(outputs)
                    show(source.progress(), processors[0].counts.read)
        outcomes = [[run.outcome()] for run in runs]
        results = write_results(out, source.name, source.notes, variants, outcomes)
    conclude(narrator, results, out)


def _check_warmup(outputs: Outputs, source: FileSource) -> None:
    """A topic may get better records later. A file whose warm-up fails has the wrong label."""
    if failed := {n.code for n in outputs.notices} & {"continuous_target", "no_features"}:
        letter = next(d for d in outputs.dead_letters if d.cause in failed and d.stream)
        label = source.settings.records.label
        raise UserError(f"Cannot learn {label!r} from {source.name}: {letter.detail}.")
