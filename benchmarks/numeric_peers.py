"""Test-then-train RMSE and MAE of River's ARF regressor and MOA's SOKNL, at their defaults.

    python -m benchmarks.numeric_peers REGRESSION [--peer river] [--rows 10000]

They come with `pip install -e '.[peers]'`. `benchmarks.numeric` scores cmdrift on the same rows.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

ROWS, SKIPPED = 10_000, 100  # cmdrift predicts nothing in its warm-up


def errors(predictions, targets):
    gaps = np.array(predictions[SKIPPED:], float) - np.array(targets[SKIPPED:], float)
    return np.sqrt(np.mean(gaps**2)), np.mean(np.abs(gaps))


def river_predictions(X, y):
    from river.forest import ARFRegressor
    from river.preprocessing import StandardScaler

    # Its leaves have linear models, which refuse text and diverge on unscaled numbers.
    text, scaler = X.select_dtypes(exclude="number"), StandardScaler()
    codes = {name: pd.factorize(X[name])[0] / X[name].nunique() for name in text}
    learner = ARFRegressor(nominal_attributes=list(codes), seed=1)
    for row, target in zip(X.assign(**codes).to_dict("records"), y, strict=True):
        scaler.learn_one(numbers := {name: row[name] for name in row if name not in codes})
        row |= scaler.transform_one(numbers)
        yield learner.predict_one(row)
        learner.learn_one(row, target)


def soknl_predictions(X, y):
    from capymoa.regressor import SOKNL
    from capymoa.stream import ARFFStream

    frame, text = X.assign(label=y), X.select_dtypes(exclude="number")
    kinds = {name: "{" + ",".join(X[name].unique()) + "}" for name in text}
    header = "".join(f"@attribute {name} {kinds.get(name, 'numeric')}\n" for name in frame)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.arff")
        rows = frame.to_csv(header=False, index=False, na_rep="?")
        path.write_text(f"@relation rows\n{header}@data\n{rows}")
        stream = ARFFStream(str(path))
        learner = SOKNL(stream.get_schema())
        for instance in stream:
            yield learner.predict(instance)
            learner.train(instance)


PEERS = {"river": river_predictions, "soknl": soknl_predictions}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peer", choices=PEERS, action="append")
    parser.add_argument("--rows", type=int, default=ROWS)
    options = parser.parse_args()
    for peer in options.peer or PEERS:
        for path in sorted(options.folder.glob("*.csv.gz")):
            # cmdrift leaves a time out by itself. To the peers it would be a category.
            frame = pd.read_csv(path, nrows=options.rows).drop(columns="time", errors="ignore")
            X, y, start = frame.iloc[:, :-1], frame.iloc[:, -1].tolist(), time.process_time()
            rmse, mae = errors(list(PEERS[peer](X, y)), y)
            speed = len(y) / (time.process_time() - start)
            figures = f"RMSE {rmse:,.1f}, MAE {mae:,.1f}, {speed:,.0f} rows per CPU-second"
            print(f"{peer} on {path.name}: {figures}", flush=True)
