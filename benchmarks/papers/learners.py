"""Table IV, Experiment 10: other base learners on the filtered sample.

The sample does not depend on the learner, so all of them share the pass of Table I.
"""

import numpy as np

from benchmarks.papers.streams import Plan, Stream, load, standard_pass
from benchmarks.papers.tables import Table, beside
from cmdrift.config.learner import unfitted
from cmdrift.learners import scikit
from cmdrift.numeric.arrays import Ints
from cmdrift.numeric.neighbors import Points, as_columns

LEARNERS = ("nb", "tree", "svm")
PUBLISHED = {  # kNN, then LEARNERS
    "sea": (0.8623, 0.8748, 0.8573, 0.8748),
    "rh": (0.8520, 0.8706, 0.7842, 0.9077),
    "usenet1": (0.7157, 0.7307, 0.6979, 0.7343),
    "usenet2": (0.7271, 0.7907, 0.7693, 0.7757),
    "noaa_weather": (0.7906, 0.7014, 0.7542, 0.7794),
    "spam": (0.9507, 0.9479, 0.9287, 0.9643),
}


def predictions_of(learner: str, plan: Plan, stream: Stream) -> Ints:
    """As in the engine, kNN answers while the sample holds too little to fit the learner."""
    (X, y), run = load(plan.path(stream)), standard_pass(plan, stream)
    predictions, step = run.predictions.copy(), plan.step(stream.refit)
    for start, sample in run.samples.items():
        model = scikit.fitted(
            unfitted(learner, {}, plan.seed), Points(as_columns(X[sample]), y[sample])
        )
        if model is not None:
            predictions[start - stream.window :][:step] = model.predict(X[start : start + step])
    return predictions


def _accuracy(learner: str, plan: Plan, stream: Stream) -> float:
    labels = standard_pass(plan, stream).labels
    return float((predictions_of(learner, plan, stream) == labels).mean())


def table_four(plan: Plan) -> Table:
    rows = []
    for stream in plan.streams:
        ours = [standard_pass(plan, stream).accuracy]
        ours += [_accuracy(learner, plan, stream) for learner in LEARNERS]
        is_binary = np.isin(load(plan.path(stream))[0], (0, 1)).all()
        rows.append(
            [
                stream.name,
                str(plan.step(stream.refit)),
                *map(beside, ours, PUBLISHED[stream.name]),
                f"{_accuracy('BernoulliNB', plan, stream):.4f}" if is_binary else "",
                f"{_accuracy('LinearSVC', plan, stream):.4f}",
            ]
        )
    return Table(
        "Table IV: base learners",
        ["Stream", "Refit", "kNN", "Gaussian NB", "Tree", "RBF SVM", "Bernoulli NB", "Linear SVM"],
        rows,
        "Accuracy, with the paper's in brackets. It does not say which naive Bayes or SVM it uses. "
        "“Refit” is the rows between refits of all but kNN, and is 1 in the paper.",
    )
