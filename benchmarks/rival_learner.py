"""The learner whose errors the rivals watch on real streams: boosted trees, refitted often."""

import lightgbm
import numpy as np
import pandas as pd


def coded(X):
    """The rows as numbers, and which columns are categories."""
    text = X.select_dtypes(exclude=["number", "bool"])
    codes = {name: pd.factorize(X[name])[0] for name in text}
    return X.assign(**codes).to_numpy(np.float32), [X.columns.get_loc(name) for name in text]


def boosted_errors(X, categories, labels, every, window, known):
    """Whether each row is missed by trees fitted, every so many rows, to the window before them.

    `known` has the errors of the first rows, if any are known. The first 1,000 rows get no
    prediction, because a detector would take the learner's early progress for a change.
    """
    classes = int(labels.max()) + 1
    settings = {
        "objective": "binary" if classes == 2 else "multiclass",
        "num_class": 1 if classes == 2 else classes,
        "num_leaves": 16,
        "learning_rate": 0.2,
        "lambda_l2": 1,
        "max_bin": 63,
        "feature_fraction": min(1, 9 / X.shape[1]),
        "num_threads": 1,
        "force_col_wise": True,
        "verbose": -1,
    }
    errors = np.full(len(X), np.nan, np.float32)
    errors[: len(known)] = known
    for start in range(1000, len(X), every):
        past, block = slice(max(start - window, 0), start), slice(start, start + every)
        if block.stop > len(known):
            rows = lightgbm.Dataset(X[past], labels[past], categorical_feature=categories)
            chances = lightgbm.train(settings, rows, 30).predict(X[block], num_threads=1)
            predicted = chances > 0.5 if classes == 2 else chances.argmax(axis=1)
            errors[block] = predicted != labels[block]
    return errors
