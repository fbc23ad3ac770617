"""What a report is about."""

from typing import NamedTuple

from worker.replay.summary import Summary
from worker.report.episodes import Story
from worker.report.recorder import Recording
from worker.settings import Settings


class Subject(NamedTuple):
    """One variant's replay, over all partitions."""

    name: str
    settings: Settings
    summary: Summary
    recordings: list[Recording]
    seconds: float  # of CPU time in its processors

    @property
    def stories(self) -> list[Story]:
        return [story for recording in self.recordings for story in recording.stories]
