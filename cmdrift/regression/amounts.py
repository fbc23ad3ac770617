"""A numeric target's figures in words."""

import math


def amounts(*numbers: float) -> list[str]:
    """With two digits of the first two's difference, or of a single number's size three.

    >>> amounts(31.2, 43.4), amounts(1200.04, 1200.31), amounts(0.012345)
    (['31', '43'], ['1,200.04', '1,200.31'], ['0.0123'])
    """
    size = abs(numbers[0] - numbers[1]) if len(numbers) > 1 else abs(numbers[0]) / 10
    decimals = min(max(1 - math.floor(math.log10(size)), 0), 12) if size else 0
    return [f"{round(number, decimals) + 0.0:,.{decimals}f}" for number in numbers]


def misses(mae: float | None, before: float | None) -> str:
    if mae is None or before is None:
        return ""
    now, was = amounts(mae, before)
    return f"the model is off by {now} on average, against {was} before"


def rmse_and_mae(rmse: float | None, mae: float | None) -> str:
    """
    >>> rmse_and_mae(6.2831, 5.0)
    'RMSE 6.28, MAE 5.00'
    """
    return "" if rmse is None or mae is None else f"RMSE {amounts(rmse)[0]}, MAE {amounts(mae)[0]}"
