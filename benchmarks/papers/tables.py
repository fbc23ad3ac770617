"""Scores, and the tables that show them."""

from typing import NamedTuple

from benchmarks.streams import print_table
from cmdrift.numeric.arrays import Flags


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str

    def show(self) -> None:
        print(f"### {self.title}\n")
        print_table(self.header, self.rows)
        print(f"\n{self.note}")


def beside(ours: float, theirs: float) -> str:
    return f"{ours:.4f} ({theirs:.4f})"


def precision_recall_f1(marked: Flags, truth: Flags) -> tuple[float, float, float]:
    """Each is 0 when there is nothing to divide by."""
    hits, claimed, real = (int(flags.sum()) for flags in (marked & truth, marked, truth))
    return hits / max(claimed, 1), hits / max(real, 1), 2 * hits / max(claimed + real, 1)
