"""When a model that has fallen behind is published again."""

from dataclasses import dataclass

from cmdrift.config.method import Config

MOST_ERRORS = 40  # that the worker avoided
CHECKS_PER_WINDOW = 4
# The engine sees no messages, so it estimates their bytes: of a number in Base64, and of a short
# record in JSON.
NUMBER_BYTES, RECORD_BYTES, FIELD_BYTES = 16 / 3, 32, 10
BYTES_PER_INPUT_BYTE = 2
MOST_DEBT = 4  # updates


@dataclass
class Staleness:
    behind: float = 0.0  # errors of the last published model, beyond those of the present one
    affordable_at: int = 0  # the position by which the input has paid for all updates so far

    def next_check(self, config: Config, position: int) -> int:
        period = config.window // CHECKS_PER_WINDOW
        return -(-max(position + 1, self.affordable_at) // period) * period

    def is_due(self, config: Config, position: int) -> bool:
        return self.behind >= MOST_ERRORS and position == self.next_check(config, position - 1)

    def reset(self, position: int, numbers: int, features: int) -> None:
        """After an update of so many numbers. A quiet stream saves up for one more."""
        per_row = BYTES_PER_INPUT_BYTE * (RECORD_BYTES + FIELD_BYTES * features)
        rows = round(numbers * NUMBER_BYTES / per_row)
        self.affordable_at = min(
            max(self.affordable_at + rows, position), position + MOST_DEBT * rows
        )
        self.behind = 0.0
