"""Whether the concept changed, and what to do. It claims no more than was seen."""

from cmdrift.inputs.baseline import FIRST_TEST
from cmdrift_worker.report import wording
from cmdrift_worker.report.commands import SelectCommands
from cmdrift_worker.report.episodes import Episode, most_affected_first
from cmdrift_worker.report.recorder import MOST_NAMES, blind_rows
from cmdrift_worker.report.summary import Conclusion, Status, Summary, VariantResult
from cmdrift_worker.settings.processing import Settings
from cmdrift_worker.text import counted

_MOST_NAMED = 5
_MOST, _NEARLY_ALL = 0.5, 0.95  # of the records
_NO_LABELS = "Without labels only the inputs are watched, so a change of concept can't be seen."
_ADVICE: dict[Status, tuple[bool | None, str, str]] = {  # whether to retrain, what to do, and why
    "change": (
        True,
        "Retrain your model.",
        "The same inputs now get other labels, so a model that was trained before is wrong there. "
        "If the new labels are a mistake, fix them instead.",
    ),
    "harmful": (
        True,
        "Check the records, then retrain your model.",
        "The inputs moved, and a model that was trained before fails on them. "
        "If a field is broken, fix its producer instead.",
    ),
    "fault": (
        False,
        "Check the producer, and don't retrain on these records.",
        "Other units, gaps and frozen values are nearly always a bug. "
        "If the records are sound, as in a campaign, there is nothing to do.",
    ),
    "undecided": (None, "Don't retrain yet.", "Replay again when more records have come."),
    "partial": (
        None,
        "Nothing that was judged calls for retraining.",
        "The rest may have drifted.",
    ),
    "calm": (False, "No drift calls for retraining.", ""),
    "unknown": (
        None,
        "Don't take this for an all-clear.",
        "Drift may have gone unseen. Replay a longer range, "
        "or mend what kept records from being learnt.",
    ),
}


def conclude(result: VariantResult) -> Conclusion:
    summary, is_unlabelled = result.summary, result.settings.fields.task == "unlabelled"
    episodes = [e for each in most_affected_first(result.histories) for e in each.episodes]
    episodes = sorted(episodes + result.faults, key=lambda episode: episode.weight, reverse=True)
    grave = [episode for episode in episodes if episode.calls_for_action]
    status, headline = _finding(result, grave) or _no_finding(summary, episodes, is_unlabelled)
    retrain, advice, reason = _ADVICE[status]
    if grave and not any(map(_has_own_cause, grave)):
        retrain, advice, reason = _ADVICE["fault"]
        grave.sort(key=lambda episode: episode.verdict != "input fault")
    elif is_unlabelled and status in ("calm", "partial"):
        retrain, advice, reason = None, "Only labels can tell whether to retrain.", ""
    undecided = [episode for episode in episodes if episode.is_undecided]
    named = grave or undecided or [each for each in episodes if each.verdict == "extension"]
    details = (
        _latest(named)
        + _other_episodes(summary, status, len(undecided))
        + _limits(summary, result.settings)
    )
    return Conclusion(
        status=status,
        headline=headline,
        retrain=retrain,
        advice=advice,
        reason=reason,
        episodes=[episode.id for episode in named[:_MOST_NAMED]],
        more_episodes=len(named[_MOST_NAMED:]),
        details=details,
    )


def next_steps(result: VariantResult, commands: SelectCommands | None) -> list[tuple[str, str]]:
    """Commands, each after what it gives."""
    gravest = next(iter(result.named), None)
    if not (commands and gravest and gravest.calls_for_action):
        return []
    name = wording.name(gravest, result.summary.stream_count > 1)
    purpose = f"Every record in the region of {name}, marked as before or after the onset"
    steps = {purpose: commands.rows(gravest.id)}
    if result.conclusion.retrain:
        stale = ", less those that a change made stale" * bool(result.summary.confirmed_changes)
        steps[f"A training set: all labelled rows{stale}"] = commands.training_set()
    return list(steps.items())


def streams_of(summary: Summary) -> str:
    return "at least " * (summary.stream_count >= MOST_NAMES) + f"{summary.stream_count:,}"


def _has_own_cause(episode: Episode) -> bool:
    """Whether it is more than a fault of the inputs, or its echo in the labelled rows."""
    return episode.verdict != "input fault" and not episode.last.follows


def _finding(result: VariantResult, grave: list[Episode]) -> tuple[Status, str] | None:
    summary = result.summary
    if summary.confirmed_changes:
        headline = f"The concept changed {_times(summary.confirmed_changes)}"
        if summary.stream_count > 1:
            changed = {history.key[:2] for history in result.histories if history.having("change")}
            headline += f", in {len(changed):,} of {streams_of(summary)} streams"
        return "change", f"{headline}."
    if summary.input_faults and not any(map(_has_own_cause, grave)):
        return "fault", f"The inputs changed {_times(summary.input_faults)}."
    if summary.harmful_extensions:
        times = _times(summary.harmful_extensions)
        return "harmful", f"The model failed {times}, and the cause can't be told."
    return None


def _no_finding(
    summary: Summary, episodes: list[Episode], is_unlabelled: bool
) -> tuple[Status, str]:
    if not summary.read:
        return "unknown", "There are no records in this range."
    if any(episode.is_undecided for episode in episodes):
        return "undecided", "An alarm came too near the end to be judged."
    if summary.judged_share < _MOST:
        return "unknown", "Too few rows to judge."
    nothing = "No change of concept was confirmed" if episodes else "No drift was found"
    nothing = "No fault of the inputs was found" if is_unlabelled else nothing
    if summary.judged_streams < summary.stream_count:
        part = f"{summary.judged_streams:,} of {streams_of(summary)} streams"
    elif summary.judged_share < _NEARLY_ALL:
        part = f"{summary.judged_share:.0%} of records"
    else:
        return "calm", f"{nothing}."
    return "partial", f"{nothing} in the {part} that could be judged."


def _latest(named: list[Episode]) -> list[str]:
    """It has had the fewest rows to touch, but may be why the replay was run."""
    changes = [episode for episode in named if episode.verdict == "change"]
    is_one_stream = len({episode.first.stream for episode in changes}) == 1
    if not (changes and (is_one_stream or all(each.first.onset_time for each in changes))):
        return []
    latest = max(changes, key=lambda episode: (episode.first.onset_time or 0, episode.onset))
    if latest.id in (episode.id for episode in named[:_MOST_NAMED]):
        return []
    name = wording.name(latest, not is_one_stream)
    return [f"The latest is {name}, from around {wording.onset(latest)}."]


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count:,} times")


def _other_episodes(summary: Summary, status: Status, undecided: int) -> list[str]:
    """Those that the headline leaves out."""
    sentences = []
    if summary.harmful_extensions and status != "harmful":
        extensions = counted(summary.harmful_extensions, "harmful extension")
        sentences.append(f"In {extensions} the inputs moved, and the model failed on them.")
    if summary.input_faults and status != "fault":
        sentences.append(f"The inputs changed {_times(summary.input_faults)} as they arrived.")
    if summary.harmless_extensions:
        extensions = counted(summary.harmless_extensions, "extension")
        sentences.append(f"In {extensions} the inputs moved, with no clear harm to the model.")
    if dismissed := summary.unconfirmed_alarms - undecided:
        sentences.append(f"Later rows did not confirm {counted(dismissed, 'alarm')}.")
    if undecided > (status == "undecided"):
        sentences.append(f"{counted(undecided, 'alarm')} came too near the end to be judged.")
    if summary.merged_episodes:
        others = counted(summary.merged_episodes, "more episode")
        sentences.append(f"{others} only repeated an alarm.")
    return sentences


def _limits(summary: Summary, settings: Settings) -> list[str]:
    """Say so when the answer rests on only some of the records."""
    is_unlabelled = settings.fields.task == "unlabelled"
    sentences = [_NO_LABELS] * is_unlabelled
    if short := summary.stream_count - summary.judged_streams:
        which = "The stream"
        if summary.stream_count > 1:
            which = f"{short:,} of {streams_of(summary)} streams"
        needed = f"{2 * blind_rows(settings.method):,} labelled rows"
        needed = f"{FIRST_TEST:,} records, and a field to watch," if is_unlabelled else needed
        sentences.append(f"{which} lacked the {needed} that it takes to judge one.")
    if summary.unused > (1 - _NEARLY_ALL) * summary.records:
        causes = {"were dead-lettered": summary.dead_lettered, "wait for a label": summary.waiting}
        why = " or ".join(cause for cause, count in causes.items() if count * 20 >= summary.unused)
        share = summary.unused / summary.records
        sentences.append(f"{share:.0%} of the records could not be learnt, as they {why}.")
    if summary.repeats > (1 - _NEARLY_ALL) * summary.read:
        share, noun = summary.repeats / summary.read, "messages" if summary.labels else "records"
        sentences.append(f"{share:.0%} of the {noun} were exact repeats, and were not learnt.")
    return sentences
