"""What several commands print: events, regions and progress."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console

from cmdrift.regression.amounts import rmse_and_mae
from cmdrift.results import Event, Region
from cmdrift_worker.text import harm, percent, printable, when


def say(console: Console, text: str, style: str | None = None) -> None:
    """Print lines that may hold users' text."""
    console.print(text, style=style, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say_notes(console: Console, notes: list[str]) -> None:
    """Print what was assumed about a file."""
    for note in notes:
        say(console, printable(note), "dim")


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


def kind_of(event: Event) -> str:
    if event.basis == "arrivals":
        return "input fault"
    return "harmful extension" if event.is_harmful_extension else event.kind


def stage_of(region: Region) -> str:
    if region.final:
        return "final"
    return "revised" if region.id.startswith(f"{region.episode}-revised") else "provisional"


def describe_event(event: Event) -> str:
    what, row = f"{kind_of(event)} {event.status}", "row" if event.basis == "learnt" else "record"
    began = "" if event.onset_time is None else when(event.onset_time)
    if event.status == "opened":
        what += f" by {event.detector}, from about {row} {event.onset:,}"
        what += f" ({began})" if began else ""
    elif event.status == "confirmed" and began:
        what += f", from about {began}"
    elif event.status == "closed" and not event.confirmed:
        what += ", unconfirmed"
    if event.status == "confirmed" and event.rule and event.share is not None:
        what += f"; in {percent(event.share)} of traffic, top rule: {event.rule.where}"
    if rates := harm(event):
        what += f"; {rates}"
    if event.follows:
        what += f"; these are the rows of {event.follows}"
    return printable(f"Stream {event.stream}, {row} {event.position:,}: {what}")


def describe_region(region: Region) -> str:
    """A line about its size, and a line for each rule."""
    size = (
        f"  {stage_of(region).capitalize()} region: {len(region.current_ids):,} "
        f"current and {len(region.previous_ids):,} previous records"
    )
    if region.user_accuracy is not None:
        size += f"; your model's accuracy there is {region.user_accuracy:.1%}"
    if region.user_balanced_accuracy is not None:
        size += f" ({region.user_balanced_accuracy:.1%} balanced)"
    if errors := rmse_and_mae(region.user_rmse, region.user_mae):
        size += f"; your model's errors there are {errors}"
    texts = [rule.text for rule in region.rules]
    if region.user_metrics and region.user_metrics.text:
        texts.append(region.user_metrics.text)
    return "\n".join([size, *(f"    {printable(text)}" for text in texts)])
