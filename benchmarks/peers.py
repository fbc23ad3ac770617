"""MOA and River learners at their defaults. They come with `pip install -e '.[peers]'`."""

import numpy as np
from capymoa.classifier import (
    AdaptiveRandomForestClassifier,
    DynamicEnsembleMemberSelection,
    HoeffdingAdaptiveTree,
    SAMkNN,
    StreamingGradientBoostedTrees,
)
from capymoa.evaluation import ClassificationEvaluator, ClassificationWindowedEvaluator
from capymoa.stream import NumpyStream
from river.forest import ARFClassifier

MOA = {
    "MOA SAM-kNN": SAMkNN,
    "MOA ARF": lambda schema: AdaptiveRandomForestClassifier(schema, ensemble_size=10),
    "MOA HAT": HoeffdingAdaptiveTree,
}
SLOW = {"MOA SGBT": StreamingGradientBoostedTrees, "MOA DEMS": DynamicEnsembleMemberSelection}


def _instances(stream):
    source = NumpyStream(stream.filled(), stream.y, target_type="categorical")
    return source.get_schema(), list(source)


def moa_job(name, stream):
    """Test-then-train in MOA's own Java loop, on rows that are already in the JVM's memory."""
    from com.yahoo.labs.samoa.instances import Instances
    from moa.evaluation import EfficientEvaluationLoops as Loops
    from moa.streams import CachedInstancesStream

    schema, instances = _instances(stream)
    cached = Instances(schema.get_moa_header(), len(instances))
    for instance in instances:
        cached.add(instance.java_instance.getData())

    def job():
        evaluators = ClassificationEvaluator(schema), ClassificationWindowedEvaluator(schema)
        whole, windowed = evaluators[0].moa_basic_evaluator, evaluators[1].moa_evaluator
        rows, learner = CachedInstancesStream(cached), MOA[name](schema).moa_learner
        Loops.PrequentialEvaluation(rows, learner, whole, windowed, -1, 1000, False, False)
        assert evaluators[0].metrics_dict()["instances"] == len(instances)

    return job


def moa_predictions(name, stream, delay):
    schema, instances = _instances(stream)
    learner, predictions = (MOA | SLOW)[name](schema), []
    for row, instance in enumerate(instances):
        predictions.append(learner.predict(instance))
        if row >= delay:
            learner.train(instances[row - delay])
    return np.array(predictions, dtype=object)


def river_job(stream, delay=0):
    """Test-then-train with River's ARF, on rows that are already dicts."""
    rows = [dict(enumerate(row)) for row in stream.filled().tolist()]
    labels = stream.y.tolist()

    def job():
        learner, predictions = ARFClassifier(n_models=10, seed=1), []
        for at, row in enumerate(rows):
            predictions.append(learner.predict_one(row))
            if at >= delay:
                learner.learn_one(rows[at - delay], labels[at - delay])
        return np.array(predictions, dtype=object)

    return job
