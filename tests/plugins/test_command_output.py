import json
import math
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evoarch import Float, UserError
from evoarch.errors import AbortSearch
from evoarch_user_problems.command_output import OutputParser
from evoarch_user_problems.output_lines import LineParser, parse_number

NESTED_JSON = json.dumps({"val": {"loss": 2}, "train": {"loss": 1}}, indent=2)
BAR = "\r{0}%|##| {0}/100 [00:01<00:00, 9.1it/s, loss={1}]"


def parse_output(output, key="loss", pattern=None, aggregate=None, decimal=None):
    keys = [key] if isinstance(key, str) else key
    parser = OutputParser(LineParser(keys, pattern, decimal), aggregate, Path("units"))
    steps = [parser.parse_line(line) for line in output.split("\n")]
    return parser.compute_metrics(), [step[keys[0]] for step in steps if step]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("epoch=3 loss=0.25, val_loss: 1e-3.", {"epoch": 3, "loss": 0.25, "val_loss": 0.001}),
        ('{"loss": 0.25, "name": "a"}', {"loss": 0.25}),
        ('{"loss":1,"n":2}', {"loss": 1, "n": 2}),
        ("{'loss': np.float64(-0.5)}", {"loss": -0.5}),
        ("loss: tensor([0.5], device='cuda:0')", {"loss": 0.5, "cuda": 0}),
        ("\x1b[32mloss\x1b[0m = inf\r", {"loss": math.inf}),
        ("1% loss=9\r100% loss=2", {"loss": 2}),
        ("time: 12:30:01 loss: 0,25 took=12.5ms", {"loss": 0.25, "took": 12.5}),
        ('{"loss": null, "name": null}', {"loss": math.nan}),
        ("loss: 1,234.5 (best loss: 2)", {"loss": 1234.5}),
        ("best loss: 2, loss: 1.234,5", {"loss": 1234.5}),
        ("loss=1,234,567 params=1.5M", {"loss": 1234567, "params": 1.5e6}),
        ("loss=\u22121,5e-3", {"loss": -0.0015}),
        ("loss=0,250 acc=93.5%", {"loss": 0.25, "acc": 93.5}),
        ("loss=1'250.5 ± 3", {"loss": 1250.5}),
        ("loss=1 train acc=3 val acc=2", {"loss": 1, "train acc": 3, "val acc": 2}),
        ("0.25", {}),
    ],
)
def test_line_formats(line, expected):
    assert parse_output(line)[0] == pytest.approx(expected, nan_ok=True)


@given(st.floats(-1e12, 1e12), st.integers(0, 6), st.booleans(), st.sampled_from(["", ","]))
def test_formatted_numbers_are_parsed_exactly_or_rejected(value, digits, is_comma, grouping):
    text = f"{value:{grouping}.{digits}f}"
    expected = float(text.replace(",", ""))
    text = text.translate(str.maketrans(",.", ".,")) if is_comma else text
    assert parse_number(text, "comma" if is_comma else "point") == expected
    if not (is_comma and text.count(".") == 1 and "," not in text):  # "1.250" is a decimal point
        assert parse_number(text) in (expected, None)


@pytest.mark.parametrize(
    ("output", "options", "expected", "expected_steps"),
    [
        ("epoch 1 loss=3\nepoch 2 loss=2\nTraining done, final loss=1", {}, 1, [3, 2, 1]),
        ("seed=1 epoch 1 loss=3\nseed=1 epoch 2 loss=2", {}, 2, [3, 2]),
        ("seed=1 epoch 1 loss=3\nseed=2 epoch 2 loss=2", {}, 2, [3, 2]),
        ("epoch 1 loss=3\nnew best loss=3\nepoch 2 loss=2\nnew best loss=2", {}, 2, [3, 3, 2, 2]),
        ("epoch 1 loss=4\nepoch 2 loss=3\nepoch 1 loss=2", {}, 2, [4, 3, 2]),
        ("fold 1 loss=1\nfold 2 loss=2\nfold 3 loss=6", {}, 3, [1]),
        ("1/2 folds: loss=1\n2/2 folds: loss=2", {}, 1.5, [1]),
        ("Training...\nloss=2\nloss=1", {}, 1, [2, 1]),
        ("== Train ==\nloss: 1\n== Val ==\nloss: 2", {"key": "val loss"}, 2, [2]),
        ("[CV 1/2] END loss=1\n[CV 2/2] END loss=2", {}, 1.5, [1]),
        ('{"loss": 1, "fold": 0}\n{"loss": 2, "fold": 1}', {}, 1.5, [1]),
        ("fold_0 loss=1\nfold_1 loss=2\nloss=7", {}, 7, [1]),
        ("Fold 1\nloss=1\nFold 2\nloss=2\nMean loss=7", {}, 7, [1]),
        ("Fold 1\nloss=9\nfinal loss=1\nFold 2\nloss=8\nfinal loss=2", {}, 1.5, [9, 1]),
        ("seed 1\nepoch 1 loss=9\nepoch 2 loss=1\nseed 2\nepoch 1 loss=2", {}, 1.5, [9, 1]),
        ("fold 1 loss=nan\nfold 2 loss=2", {}, math.nan, [math.nan]),
        ("fold 1 step 1 loss=1\nfold 2 step 2 loss=2", {}, 1.5, [1]),
        (
            "loss=3\nsaved run_1.pt [rank0]\nloss=2\nsaved run_2.pt [rank1]\nloss=1",
            {},
            1,
            [3, 2, 1],
        ),
        ("fold 1 loss=1\nfold 2 loss=2\nmean loss=7\nstd loss=9", {}, 7, [1]),
        ("1st fold loss=1\n2nd fold loss=2\nbest loss=1", {}, 1.5, [1]),
        ("fold_id=1 loss=1\nfold_id=2 loss=2", {}, 1.5, [1]),
        ("fold A loss=1\nfold B loss=2", {}, 1.5, [1]),
        ("class 0 loss=1\nclass 1 loss=2\nloss=7", {}, 7, [1]),
        (NESTED_JSON, {"key": "val loss"}, 2, [2]),
        ("loss=1\nloss=2\nloss=6", {"aggregate": "mean"}, 3, [1]),
        ("loss=2\nloss=1\nloss=nan", {"aggregate": "min"}, 1, [2, 1, math.nan]),
        ("task=a loss=1\ntask=b loss=2", {"aggregate": "max"}, 2, [1]),
        ("train loss=1\ntest loss=2", {"aggregate": "last"}, 2, [1, 2]),
        ("train loss: 1 val loss: 2", {"key": "val loss"}, 2, [2]),
        ("loss: 1 val loss: 2", {"key": ["loss", "val loss"]}, 1, [1]),
        ("[train] loss=1\n[val] epoch 1 loss=2", {"key": "val loss"}, 2, [2]),
        ('{"train": {"loss": 1}, "val": {"loss": 2}}', {"key": "val loss"}, 2, [2]),
        ("val_loss=2\nTest run over, val_loss=1", {"key": "val_loss"}, 1, [2, 1]),
        ("loss=1,250", {"decimal": "comma"}, 1.25, [1.25]),
        ("loss=1,250", {"decimal": "point"}, 1250, [1250]),
        ("loss=9 | Loss 0,5", {"pattern": r"Loss (\S+)"}, 0.5, [0.5]),
        ("0,5\nNone", {"key": "score"}, 0.5, [0.5]),
        ("score=1\n42", {"key": "score"}, 1, [1]),
        ("loss=900ms\nloss=1.2 s", {}, 1200, [900, 1200]),
        (BAR.format(50, 9) + "loss=2\n" + BAR.format(100, 8), {}, 2, [2]),
        ("initial loss=7\n" + BAR.format(50, 9) + BAR.format(100, 8), {}, 8, [7, 8]),
    ],
)
def test_result_and_steps(output, options, expected, expected_steps):
    metrics, steps = parse_output(output, **options)
    key = options.get("key", "loss")
    assert metrics[key if isinstance(key, str) else key[0]] == pytest.approx(expected, nan_ok=True)
    assert steps == pytest.approx(expected_steps, nan_ok=True)


def test_other_metrics_are_averaged_over_folds():
    metrics, _ = parse_output("fold 1 loss=1 latency=10\nfold 2 loss=2 latency=30\nsize=5")
    assert metrics == {"loss": 1.5, "latency": 20, "size": 5}


def test_trials_share_the_unit_of_a_metric():
    assert parse_output("loss=900ms")[0] == {"loss": 900}
    assert parse_output("loss=1.5s")[0] == {"loss": 1500}


@pytest.mark.parametrize(
    ("output", "fix"),
    [
        ("train loss: 1 val loss: 2", "problem.key to 'val loss' or 'train loss'"),
        ("train loss: 1 val loss: 1", "problem.key to 'val loss' or 'train loss'"),
        ("loss: 1 - val loss: 2", "problem.key to 'val loss'"),
        ("Train loss: 1\nValidation loss: 2", "'validation loss'"),
        ("epoch 1 loss: 1\ntest loss: 2", "'test loss'"),
        ('{"loss": 1, "split": "train"}\n{"loss": 2, "split": "val"}', "'val loss'"),
        ('{"a": {"loss": 1}, "b": {"loss": 2}}', "problem.pattern"),
        ("actor loss=1\ncritic loss=2", "'actor loss' or 'critic loss'"),
        ("batch loss=1\nloss=2\nbatch loss=3\nloss=4", "'batch loss'"),
        ("Train:\n  loss: 1\nValidation results:\n  loss: 2", "'validation loss'"),
        ("loss=1 loss=2", "problem.pattern"),
        ("== Training ==\nloss: 1\n== Validation ==\nloss: 2", "'validation loss'"),
        ("loss=0.25\nbaseline loss=0.9", "problem.pattern"),
        ("loss: 0.1, 0.4", "problem.pattern"),
        ("loss: 0.5 -> 0.25", "problem.pattern"),
        ("loss = 2.5 x 10^-1", "problem.pattern"),
        ("loss=1,250", "problem.decimal"),
        ("loss=12 345,5", "problem.decimal"),
        ("loss=0.5\nloss=95/100", "problem.pattern"),
        ("loss=[0.1, 0.2]", "problem.pattern"),
        ("loss=0.1,0.2", "problem.pattern"),
        ("Loss 0.25", "problem.pattern"),
        ("dataset=iris loss=1\ndataset=wine loss=2", "problem.aggregate"),
        ("epoch 1 loss=2\nepoch 2 loss=1\n" * 3, "problem.aggregate"),
    ],
)
def test_ambiguous_output_is_quoted_with_the_fix(output, fix):
    with pytest.raises(AbortSearch) as error:
        parse_output(output)
    assert fix in str(error.value)
    assert output.splitlines()[-1] in str(error.value)


def test_ambiguous_output_ends_the_search_at_the_first_trial(search):
    Path("train.sh").write_text("echo >> calls; echo train loss: 1 val loss: $1")
    problem = {"name": "command", "command": "sh train.sh {x}", "space": {"x": Float(0, 1)}}
    problem["direction"] = "minimize"
    settings = {"budget": {"evaluations": 3}, "output": "out"}
    with pytest.raises(UserError, match=r"train loss: 1 val loss: 0.*\n.*key to 'val loss'"):
        search(problem=problem | {"key": "loss"}, **settings)
    assert Path("calls").read_text() == "\n"
    result = search(problem=problem | {"key": "val loss"}, **settings)
    assert result.objective == result.best["x"]


@pytest.mark.parametrize("pattern", ["loss (", "loss", "(a)(b)"])
def test_invalid_pattern_is_rejected(pattern):
    with pytest.raises(UserError, match=r"problem\.pattern="):
        LineParser(["loss"], pattern, None)
