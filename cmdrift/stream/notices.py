"""What a stream tells its owner of its input."""

from cmdrift.features.values import quoted
from cmdrift.results import Level, Notice
from cmdrift.stream.output import StreamOutput
from cmdrift.stream.unlabelled import UnlabelledRecords


class Notices:
    def __init__(self, stream: str) -> None:
        self._stream = stream
        self.failures: list[str] = []  # causes that have been told, each only once

    def tell(self, output: StreamOutput, level: Level, code: str, text: str) -> None:
        output.notices.append(Notice(self._stream, level, code, text))

    def check_task(self, task: str, is_numeric: bool, output: StreamOutput) -> None:
        """The setting may have changed since the stream began."""
        if task == ("classification" if is_numeric else "regression"):
            kept = "regression" if is_numeric else "classification"
            text = f"task is now {task}, but this stream began with {kept}, and keeps that."
            self._warn_once(output, "task_kept", f"{text} To change it, reset the stream.")

    def check_predicted(self, unlabelled: UnlabelledRecords, output: StreamOutput) -> None:
        """The dead letters of waiting records come only with their labels, maybe days later."""
        if unlabelled.problems and unlabelled.records.arrivals:
            at, problem = min(unlabelled.problems.items())
            name = quoted(unlabelled.records.ids[at])
            text = f"Record {name} waits with no prediction, as {problem.detail}. More may follow."
            self._warn_once(output, "unpredicted", text)

    def _warn_once(self, output: StreamOutput, code: str, text: str) -> None:
        if code not in self.failures:
            self.failures.append(code)
            self.tell(output, "warning", code, text)
