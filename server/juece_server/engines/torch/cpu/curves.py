"""The exponential of a vector, and the activations that are made of it."""

from typing import Any

from juece_server.engines.torch.cpu.simd import (
    FLOATS,
    INTS,
    Vector,
    constant,
    if_less,
    inline,
    longest,
    maximum,
    primitive,
)

_ROUNDING = 1.5 * 2**23 + 127  # a sum with it is whole, and ends in the bits of a float's exponent


@primitive(longest)
def _power_of_two(builder: Any, kinds: Any, vector: Any) -> Any:
    """2 ** n, for floats that hold _ROUNDING + n."""
    return [builder.bitcast(builder.shl(builder.bitcast(x, INTS), constant(23)), FLOATS) for x in vector]


@inline
def exp(x: Vector) -> Vector:
    """Within 3e-7 between -60 and 60. Below that it is 0, which keeps slow denormal numbers away."""
    bounded = if_less(60.0, x, 60.0, x)
    shifted = bounded * 1.4426950408889634 + _ROUNDING  # rounds to a whole power of two
    n = shifted - _ROUNDING
    r = bounded - n * 0.693359375 + n * 2.12194440e-4  # log(2), in an exact part and a remainder
    series = 1.0 + r * (1.0 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return if_less(x, -60.0, 0.0, series * _power_of_two(shifted))


@inline
def rough_power(x: Vector) -> Vector:
    """2 ** x for x up to 0, within 1e-4, which is enough for bfloat16. It is never less than 2 ** -100."""
    bounded = maximum(-100.0, x)
    shifted = bounded + _ROUNDING
    r = bounded - (shifted - _ROUNDING)
    return (0.99992807 + r * (0.69326099 + r * (0.24261112 + r * 0.05517167))) * _power_of_two(shifted)


@inline
def sigmoid_times(x: Vector, y: Vector) -> Vector:
    """Within 2e-7 of y, in two thirds of the steps that `exp` would take."""
    power = maximum(-86.0, x * -1.4426950408889634)
    power = if_less(86.0, power, 86.0, power)
    shifted = power + _ROUNDING
    r = power - (shifted - _ROUNDING)
    series = 0.69314697 + r * (0.24022120 + r * (0.05550713 + r * (0.00967554 + r * 0.00132765)))
    return y / (1.0 + (1.00000007 + r * series) * _power_of_two(shifted))


@inline
def softplus(x: Vector) -> Vector:
    """log(1 + exp(x)), by the series of atanh."""
    small = exp(0.0 - maximum(0.0 - x, x))
    z = small / (2.0 + small)
    s = z * z
    series = 2.0 + s * (2 / 3 + s * (2 / 5 + s * (2 / 7 + s * (2 / 9 + s * (2 / 11 + s * (2 / 13))))))
    return maximum(0.0, x) + z * series


@inline
def gelu(x: Vector) -> Vector:
    """By formula 7.1.26 of Abramowitz and Stegun, whose erf is within 1.5e-7."""
    size = maximum(0.0 - x, x)
    t = 1.0 / (1.0 + size * (0.3275911 / 2**0.5))
    series = t * (
        0.127414796 + t * (-0.142248368 + t * (0.7107068705 + t * (-0.7265760135 + t * 0.5307027145)))
    )
    return maximum(0.0, x) - size * series * exp(x * x * -0.5)
