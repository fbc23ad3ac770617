"""The command that repeats the papers, and the shortcuts that it takes."""

from pathlib import Path

import numpy as np
import pytest

from benchmarks.papers import learners
from benchmarks.papers.__main__ import main
from benchmarks.papers.streams import Plan, Stream
from cmdrift.config.method import Config
from cmdrift.engine.loop import Engine
from cmdrift.generators import sea

DATA = Path(__file__).parents[3] / "shared" / "data"


@pytest.mark.skipif(not DATA.is_dir(), reason=f"no {DATA}")
def test_usenet_is_within_its_tolerance_of_table_1(capsys):
    main([str(DATA), "--only", "table1", "--streams", "usenet1", "usenet2"])
    assert capsys.readouterr().out.count("within 0.03") == 2


def test_an_absent_stream_is_named(tmp_path, capsys):
    with pytest.raises(SystemExit):
        main([str(tmp_path), "--streams", "sea"])
    assert "sea.csv.gz" in capsys.readouterr().err


def test_sharing_one_pass_gives_the_engines_own_predictions(tmp_path):
    X, y = sea(200, thresholds=(6, 13))
    X = (8 * X).round()  # exact in single precision
    stream = Stream("sea", window=30, positive=0, stride=1, sweep_stride=1, refit=1)
    plan = Plan(tmp_path, (stream,), every_row=False, repeats=1, seed=0)
    np.savetxt(plan.path(stream), np.column_stack([X, y]), delimiter=",", header="a,b,c,label")
    engine = Engine(Config.of("paper", window=30, learner="tree"), X[:30])
    expected = engine.learn(X, y).predictions[30:]
    assert learners.predictions_of("tree", plan, stream).tolist() == expected.tolist()
