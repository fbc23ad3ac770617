"""The last published model, tried on some of the rows that come after it.

That shows how far it has fallen behind, and teaches the committee's stale weights.
"""

import numpy as np

from cmdrift.learners.committee import Committee
from cmdrift.learners.forecast import PredictorView, member_scores
from cmdrift.learners.stacking import likeliest, predict_then_learn
from cmdrift.numeric.arrays import Floats, MiniBatch
from cmdrift.numeric.compiled import kernel, uniform

ONE_ROW_IN = 8  # drawn at random, as an even step could keep meeting the same class
TOLERATED = 0.005  # of accuracy
LEAD_MEMORY = 256  # audited rows
NOISE = 0.02  # added to each likelihood, so that no one label decides


@kernel
def audit(
    published: PredictorView, live: Committee, batch: MiniBatch, chances: Floats, behind: float
) -> float:
    """Add to `behind` its errors beyond those of the live committee's class probabilities."""
    rows, values, count = np.empty_like(batch.labels), np.empty_like(batch.values), 0
    for row in range(len(rows)):
        if uniform(batch.position + row) * ONE_ROW_IN < 1:
            for feature in range(values.shape[1]):
                values[count, feature] = batch.values[row, feature]
            rows[count] = row
            count += 1
    if not count:
        return behind
    end, old = published.past.first + len(published.past.points.labels), published.committee
    scores = member_scores(published, MiniBatch(values[:count], rows[:0], end))
    served = old.stale if old.by_stale else old.prompt
    chance, work = np.empty(scores.shape[2]), np.empty((2, len(scores)))
    for i in range(count):
        truth = batch.labels[rows[i]]
        lost = int(chances[rows[i]].argmax() == truth)
        lost -= int(likeliest(served.weights, scores, i, chance) == truth)
        behind = max(behind + ONE_ROW_IN * (lost - TOLERATED), 0.0)
        predict_then_learn(old.prompt, scores, i, -1, chance, work)
        by_prompt = chance[truth]
        predict_then_learn(live.stale, scores, i, truth, chance, work)
        live.stale_lead[0] *= 1 - 1 / LEAD_MEMORY
        live.stale_lead[0] += np.log((chance[truth] + NOISE) / (by_prompt + NOISE))
    return behind
