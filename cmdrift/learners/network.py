"""A small neural network trained by stochastic gradient descent.

The output layer sees a constant, the hidden units and the inputs themselves, so that with no
hidden units it is a softmax regression.
"""

from typing import NamedTuple, Self

import numpy as np

from cmdrift.numeric.arrays import Ints, MiniBatch, Singles, grown
from cmdrift.numeric.compiled import inner, kernel, uniform, unsigned
from cmdrift.numeric.neighbors import Points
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

    signals: Singles  # what the output layer sees
    logits: Singles


@kernel
def activations_for(network: Network) -> Activations:
    classes, width = network.output.shape
    return Activations(np.empty(width, np.float32), np.empty(classes, np.float32))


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
def _dot(left: Singles, right: Singles) -> np.float32:
    sums = filled(np.float32(0))
    for at in range(0, len(left), WIDTH):
        sums += load(left, at, 0) * load(right, at, 0)
    return np.float32(total(sums))


@inner
def _forward(network: Network, row: Singles, signals: Singles, logits: Singles) -> None:
    """Fill in the `signals`, and `logits` with the output layer's answer, topped at 0."""
    center, gain, hidden, output = network
    activity, inputs = signals[1 : 1 + hidden.shape[1]], signals[1 + hidden.shape[1] :]
    signals[0] = 1
    for at in range(0, len(row), WIDTH):
        standard = (load(row, at, 0) - load(center, at, 0)) * load(gain, at, 0)
        store(inputs, at, least(greatest(standard, -FARTHEST), FARTHEST))
    if len(activity):
        drive = load(hidden[0], 0, 0)
        for feature in range(len(inputs)):
            drive += load(hidden[unsigned(1 + feature)], 0, 0) * inputs[feature]
        store(activity, 0, greatest(drive, 0))
    top = np.float32(-np.inf)
    for label in range(len(logits)):
        logits[label] = _dot(output[label], signals)
        top = max(top, logits[label])
    for label in range(len(logits)):
        logits[label] -= top


@inner
def _backward(
    network: Network, activations: Activations, truth: int, learning_rate: LearningRate
) -> None:
    """One gradient step after `_forward`. It uses up the logits."""
    hidden, output, (signals, logits) = network.hidden, network.output, activations
    units = hidden.shape[1]
    activity, inputs = signals[1 : 1 + units], signals[1 + units :]
    weight = np.float32(0)
    for label in range(len(logits)):
        logits[label] = np.exp(logits[label]) if logits[label] > LOWEST_SCORE else 0
        weight += logits[label]
    likelihood = logits[truth] / weight
    rate = learning_rate.rate * (
        likelihood / (likelihood + learning_rate.doubt) if learning_rate.doubt else 1
    )
    if rate * (1 - likelihood) < NEGLIGIBLE * learning_rate.rate:
        return
    input_power = 1 + _dot(inputs, inputs)
    output_rate = rate / np.sqrt(input_power + _dot(activity, activity))
    gradient = filled(np.float32(0))
    for label in range(len(logits)):
        error = np.float32((label == truth) - logits[label] / weight)
        if abs(error) > NEGLIGIBLE:
            weights = output[label]
            gradient += load(weights, 1, 0) * error
            for at in range(0, len(signals), WIDTH):
                step = load(signals, at, 0) * (output_rate * error)
                store(weights, at, load(weights, at, 0) + step)
    if units:
        is_active = least(load(activity, 0, 0) * 1e30, 1)  # 1 above 0, and else 0
        gradient = gradient * is_active * (HIDDEN_RATE * rate / np.sqrt(input_power))
        store(hidden[0], 0, load(hidden[0], 0, 0) + gradient)
        for feature in range(len(inputs)):
            weights = hidden[unsigned(1 + feature)]
            store(weights, 0, load(weights, 0, 0) + gradient * inputs[feature])


@inner
def rehearse(
    network: Network,
    points: Points,
    rows: range,
    draws: range,
    learning_rate: LearningRate,
    activations: Activations,
) -> None:
    """Learn from one of `rows`, chosen at random, for each number in `draws`."""
    inputs = activations.signals[1 + network.hidden.shape[1] :]
    for draw in draws:
        chosen = rows.start + int(uniform(draw) * (rows.stop - rows.start))
        for feature in range(len(inputs)):
            inputs[feature] = points.columns[feature, unsigned(chosen)]
        _forward(network, inputs, activations.signals, activations.logits)
        _backward(network, activations, points.labels[chosen], learning_rate)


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
    by_row = Points(points.columns.T.copy().T, points.labels)  # each row's values side by side
    moving = Network(network.center, network.gain, network.hidden.copy(), network.output.copy())
    for done in range(rounds):
        draws = range(seed + steps * done // rounds, seed + steps * (done + 1) // rounds)
        rehearse(moving, by_row, range(len(points.labels)), draws, learning_rate, activations)
        if done >= rounds // 2:
            blend(network, moving, 1 / (done + 1 - rounds // 2))


@kernel
def logits_of(network: Network, values: Singles) -> Singles:
    """Each class's logit for each row, less the row's largest."""
    classes, width = network.output.shape
    signals, logits = np.empty(width, np.float32), np.empty((len(values), classes), np.float32)
    for i in range(len(values)):
        _forward(network, values[i], signals, logits[i])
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
        _forward(network, batch.values[i], activations.signals, activations.logits)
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
