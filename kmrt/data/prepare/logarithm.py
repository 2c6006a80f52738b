"""log(1 + x) and its inverse from + - * / alone, since a library's last bits differ between CPUs."""

import numpy as np

from kmrt.rows import Array

# The sum is log(2), and the first part times any exponent is exact.
_LOG2_HIGH, _LOG2_LOW = 0.6931471803691238, 1.9082149292705877e-10


def log1p(values: Array) -> Array:
    """Return log(1 + x) in float64, by the series of artanh. It is NaN for what is negative or not finite."""
    values = np.where((values >= 0) & (values < np.inf), values, np.nan)
    whole = 1 + values
    mantissas, exponents = np.frexp(whole)
    is_low = mantissas < 0.7071067811865476
    mantissas, exponents = mantissas * (1 + is_low), exponents - is_low
    ratios = (mantissas - 1) / (mantissas + 1)
    squares, series = ratios * ratios, np.zeros_like(ratios)
    for odd in range(21, 1, -2):
        series += 2 / odd
        series *= squares
    rounded_off = (values - (whole - 1)) / whole
    logs: Array = exponents * _LOG2_HIGH + (2 * ratios + (ratios * series + rounded_off + exponents * _LOG2_LOW))
    return logs


def expm1(logs: Array) -> Array:
    """Return exp(x) - 1 for finite x, by Taylor's series."""
    exponents = np.rint(logs / _LOG2_HIGH).astype(np.int32)
    rests, series = logs - exponents * _LOG2_HIGH - exponents * _LOG2_LOW, np.zeros_like(logs)
    for order in range(14, 0, -1):
        series = (series + 1) * rests / order
    values: Array = np.ldexp(series, exponents) + (np.ldexp(1.0, exponents) - 1)
    return values
