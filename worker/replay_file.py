"""Replays a file through the processor, into a folder."""

from collections.abc import Iterator
from pathlib import Path

from rich.console import Console

from worker.console import Narrator, compile_notice, progress_bar, say
from worker.errors import UserError
from worker.files import FileSource, open_file
from worker.folder import LOGS, OutputFolder
from worker.outputs import Outputs
from worker.processor import Processor
from worker.settings import FileSettings, Settings
from worker.summary import Summary
from worker.text import printable


def replay_file(path: str, out: Path, settings: Settings, options: FileSettings) -> Summary:
    """Raises UserError if the file cannot be understood, or nothing in it can be learnt."""
    if any(Path(path).resolve() == (out / name).resolve() for name in (*LOGS, "predictions.csv")):
        raise UserError(f"Replaying {path} into {out} would overwrite it; choose another --out.")
    console, status = Console(), Console(stderr=True)
    narrator = Narrator(console)
    with open_file(path, settings, options) as source:
        for note in source.notes:
            say(console, printable(note), "dim")
        processor = Processor(source.settings, source=source.name)
        try:
            with OutputFolder(out) as folder:
                compile_notice(status)
                with progress_bar(console if console.is_terminal else status, source.name) as show:
                    for outputs in _run(source, processor, one_stream=not options.stream_column):
                        folder.write(outputs)
                        narrator.tell(outputs)
                        show(source.progress(), processor.counts.read)
                summary = folder.summarize([processor], source.name)
        except BrokenPipeError:
            raise
        except OSError as error:
            raise UserError(f"Cannot write to {out}: {error.strerror}.") from error
    if not summary.applied:
        raise UserError(f"Cannot learn from {source.name}: {_why_nothing(summary, source)}.")
    narrator.conclude(summary)
    say(console, printable(f"Outputs   {out}"))
    return summary


def _run(source: FileSource, processor: Processor, one_stream: bool) -> Iterator[Outputs]:
    def everything() -> Iterator[Outputs]:
        yield from map(processor.apply, source.chunks())
        yield processor.finish()

    for outputs in everything():
        # A topic may get better records later. A file whose warm-up fails has the wrong label.
        failed = {n.code for n in outputs.notices} & {"continuous_target", "no_features"}
        if failed and one_stream:
            letter = next(d for d in outputs.dead_letters if d.cause in failed and d.stream)
            label = source.settings.records.label
            raise UserError(f"Cannot learn {label!r} from {source.name}: {letter.detail}.")
        yield outputs


def _why_nothing(summary: Summary, source: FileSource) -> str:
    if not summary.read:
        return "it has no records"
    if summary.waiting:
        return f"no record has a label in {source.settings.records.label!r}; set --label"
    return "every record was dead-lettered"
