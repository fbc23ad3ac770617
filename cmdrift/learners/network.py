"""A small neural network trained by stochastic gradient descent.

The output layer sees a constant, the hidden units and the inputs themselves, so that with no
hidden units it is a softmax regression.
"""

from typing import NamedTuple, Self

import numpy as np

from cmdrift.numeric.arrays import Ints, MiniBatch, Singles, grown
from cmdrift.numeric.compiled import inner, kernel, uniform, unsigned
from cmdrift.numeric.neighbors import Points, transposed
from cmdrift.numeric.scaling import FARTHEST
from cmdrift.numeric.simd import WIDTH, filled, greatest, least, load, store, total

HIDDEN_RATE = 6  # the hidden layer's rate, relative to the output layer's
LOWEST_SCORE = -8
NEGLIGIBLE = 0.01  # errors that are not worth a step


class Network(NamedTuple):
    center: Singles
    gain: Singles  # an input is (value - center) * gain
    hidden: Singles  # (1 + features, units), of at most WIDTH units
    output: Singles  # (classes, 1 + units + features)

    @classmethod
    def untrained(cls, center: Singles, gain: Singles, units: int, seed: int) -> Self:
        inputs = 1 + len(center)
        hidden = np.random.default_rng(seed).normal(0, inputs**-0.5, (inputs, units))
        output = np.zeros((1, inputs + units), np.float32)
        return cls(center.copy(), gain.copy(), hidden.astype(np.float32), output)

    def widened(self, features: int, classes: int) -> "Network":
        return Network(
            grown(self.center, features),
            grown(self.gain, features, fill=1),
            grown(self.hidden, 1 + features),
            grown(self.output, classes, 1 + self.hidden.shape[1] + features),
        )


class LearningRate(NamedTuple):
    rate: float
    doubt: float = 0.0  # labels that are less likely than this are taken for noise


class Activations(NamedTuple):
    """Working memory for one row's way through a network."""

    inputs: Singles  # standardised, and padded with 0 to whole vectors
    activity: Singles  # one vector
    logits: Singles


@kernel
def activations_for(network: Network) -> Activations:
    padded = -(-len(network.center) // WIDTH) * WIDTH
    room = np.zeros(padded + WIDTH + len(network.output), np.float32)
    return Activations(room[:padded], room[padded : padded + WIDTH], room[padded + WIDTH :])


@kernel
def rescale(network: Network, center: Singles, gain: Singles) -> None:
    """Adopt a new input scaling. Weights make up for a small move, so that outputs hold still."""
    hidden, output = network.hidden, network.output
    units = hidden.shape[1]
    for feature in range(len(center)):
        shift = min(max((center[feature] - network.center[feature]) * network.gain[feature], -1), 1)
        stretch = min(network.gain[feature] / gain[feature], 1.5)
        for unit in range(units):
            hidden[0, unit] += shift * hidden[1 + feature, unit]
            hidden[1 + feature, unit] *= stretch
        for label in range(len(output)):
            output[label, 0] += shift * output[label, 1 + units + feature]
            output[label, 1 + units + feature] *= stretch
        network.center[feature], network.gain[feature] = center[feature], gain[feature]


@inner
def _forward(network: Network, row: Singles, activations: Activations) -> None:
    """Fill in the activations. The logits are topped at 0."""
    (center, gain, hidden, output), (inputs, activity, logits) = network, activations
    units, reach = hidden.shape[1], np.float32(FARTHEST)
    for feature in range(len(row)):
        standard = (row[feature] - center[feature]) * gain[feature]
        standard = standard if standard < reach else reach
        inputs[feature] = standard if standard > -reach else -reach
    drive = filled(np.float32(0))
    if units:
        drive = load(hidden[0], 0, 0)
        for feature in range(len(row)):
            drive += load(hidden[unsigned(1 + feature)], 0, 0) * inputs[feature]
        drive = greatest(drive, 0)
        store(activity, 0, drive)
    top = np.float32(-np.inf)
    for label in range(len(logits)):
        sums = load(output[label], 1, 0) * drive
        for at in range(0, len(inputs), WIDTH):
            sums += load(output[label], 1 + units + at, 0) * load(inputs, at, 0)
        logits[label] = logit = output[label, 0] + total(sums)
        top = logit if logit > top else top
    for label in range(len(logits)):
        logits[label] -= top


@inner
def _backward(
    network: Network, activations: Activations, truth: int, learning_rate: LearningRate
) -> None:
    """One gradient step after `_forward`. It uses up the logits."""
    hidden, output, (inputs, activity, logits) = network.hidden, network.output, activations
    features, units, one = len(hidden) - 1, hidden.shape[1], np.float32(1)
    weight = np.float32(0)
    for label in range(len(logits)):
        logit = logits[label]
        logits[label] = one if logit == 0 else np.exp(logit) if logit > LOWEST_SCORE else 0
        weight += logits[label]
    per_weight, doubt = one / weight, np.float32(learning_rate.doubt)
    likelihood = logits[truth] * per_weight
    trust = likelihood / (likelihood + doubt) if doubt else one
    if trust * (one - likelihood) < NEGLIGIBLE:
        return
    rate, drive = np.float32(learning_rate.rate) * trust, load(activity, 0, 0)
    squares = gradient = filled(np.float32(0))
    for at in range(0, len(inputs), WIDTH):
        squares += load(inputs, at, 0) * load(inputs, at, 0)
    output_rate = rate / np.sqrt(one + total(squares + drive * drive))
    for label in range(len(logits)):
        error = np.float32(label == truth) - logits[label] * per_weight
        if abs(error) > NEGLIGIBLE:
            weights, step = output[label], output_rate * error
            weights[0] += step
            if units:
                gradient += load(weights, 1, 0) * error
                store(weights, 1, load(weights, 1, 0) + drive * step)
            direct = weights[1 + units :]
            for feature in range(features):
                direct[feature] += inputs[feature] * step
    if units:
        is_active = least(drive * 1e30, 1)  # 1 above 0, and else 0
        hidden_rate = np.float32(HIDDEN_RATE) * rate / np.sqrt(one + total(squares))
        gradient = gradient * is_active * hidden_rate
        store(hidden[0], 0, load(hidden[0], 0, 0) + gradient)
        for feature in range(features):
            weights = hidden[unsigned(1 + feature)]
            store(weights, 0, load(weights, 0, 0) + gradient * inputs[feature])


@inner
def rehearse(
    network: Network,
    values: Singles,
    labels: Ints,
    rows: range,
    draws: range,
    learning_rate: LearningRate,
    activations: Activations,
) -> None:
    """Learn from one of `rows`, chosen at random, for each number in `draws`."""
    for draw in draws:
        chosen = unsigned(rows.start + int(uniform(draw) * (rows.stop - rows.start)))
        _forward(network, values[chosen], activations)
        _backward(network, activations, labels[chosen], learning_rate)


@inner
def blend(mean: Network, latest: Network, share: float) -> None:
    """Move the mean weights part of the way to the latest."""
    for old, new in ((mean.hidden, latest.hidden), (mean.output, latest.output)):
        for i in range(len(old)):
            for j in range(old.shape[1]):
                old[i, j] += np.float32(share) * (new[i, j] - old[i, j])


@kernel
def fit(
    network: Network, points: Points, steps: int, learning_rate: LearningRate, seed: int
) -> None:
    """Train on random rows, and end on the mean weights of the second half, which jitter less."""
    rounds, activations = 16, activations_for(network)
    values, rows = transposed(points.columns), range(len(points.labels))
    moving = Network(network.center, network.gain, network.hidden.copy(), network.output.copy())
    for done in range(rounds):
        draws = range(seed + steps * done // rounds, seed + steps * (done + 1) // rounds)
        rehearse(moving, values, points.labels, rows, draws, learning_rate, activations)
        if done >= rounds // 2:
            blend(network, moving, 1 / (done + 1 - rounds // 2))


@kernel
def logits_of(network: Network, columns: Singles) -> Singles:
    """Each class's logit, less the largest, as (rows, classes)."""
    values, activations = transposed(columns), activations_for(network)
    logits = np.empty((len(values), len(network.output)), np.float32)
    for i in range(len(values)):
        _forward(network, values[i], Activations(*activations[:2], logits[i]))
    return logits


@inner
def score_then_learn(
    network: Network,
    batch: MiniBatch,
    learning_rate: LearningRate,
    activations: Activations,
    out: Singles,
) -> None:
    """Score each row, and then learn its label, if any."""
    for i in range(len(batch.values)):
        _forward(network, batch.values[i], activations)
        for label in range(len(activations.logits)):
            out[i, label] = max(activations.logits[label], LOWEST_SCORE)
        if len(batch.labels):
            _backward(network, activations, batch.labels[i], learning_rate)


@kernel
def top_classes(logits: Singles) -> tuple[Ints, Singles]:
    """Each row's likeliest class, and its lead over the next."""
    best, margins = np.zeros(len(logits), np.int64), np.full(len(logits), 1e9, np.float32)
    for i in range(len(logits)):
        for label in range(logits.shape[1]):
            best[i] = label if logits[i, label] > logits[i, best[i]] else best[i]
        for label in range(logits.shape[1]):
            if label != best[i]:
                margins[i] = min(margins[i], logits[i, best[i]] - logits[i, label])
    return best, margins
