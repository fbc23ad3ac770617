"""Table I's CM-DRIFT rows: Experiments 3 to 7."""

from benchmarks.papers.streams import Plan, standard_pass
from benchmarks.papers.tables import Table, beside, precision_recall_f1

PUBLISHED = {  # accuracy, precision, recall, F1
    "sea": (0.8623, 0.8598, 0.9229, 0.8903),
    "rh": (0.8520, 0.8513, 0.8580, 0.8547),
    "usenet1": (0.7157, 0.7376, 0.7094, 0.7232),
    "usenet2": (0.7271, 0.7453, 0.8971, 0.8142),
    "noaa_weather": (0.7906, 0.8098, 0.9086, 0.8564),
    "spam": (0.9507, 0.9184, 0.8723, 0.8948),
}
# Our rh and spam are not the paper's files, so no tolerance applies to them.
TOLERANCES = {"sea": 0.01, "usenet1": 0.03, "usenet2": 0.03, "noaa_weather": 0.01}


def _verdict(name: str, gap: float) -> str:
    if name not in TOLERANCES:
        return "another file"
    return f"{'within' if abs(gap) <= TOLERANCES[name] else 'OUTSIDE'} {TOLERANCES[name]}"


def table_one(plan: Plan) -> Table:
    rows = []
    for stream in plan.streams:
        run, theirs = standard_pass(plan, stream), PUBLISHED[stream.name]
        scores = precision_recall_f1(
            run.predictions == stream.positive, run.labels == stream.positive
        )
        gap = run.accuracy - theirs[0]
        rows.append(
            [
                stream.name,
                str(stream.window),
                str(plan.step(stream.stride)),
                *map(beside, (run.accuracy, *scores), theirs),
                f"{gap:+.4f}, {_verdict(stream.name, gap)}",
            ]
        )
    return Table(
        "Table I: CM-DRIFT",
        ["Stream", "Window", "Stride", "Accuracy", "Precision", "Recall", "F1", "Accuracy gap"],
        rows,
        "The paper's figures are in brackets. Its stride is 1.",
    )
