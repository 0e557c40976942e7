"""What all figures share. Nothing here changes Matplotlib's global settings."""

import math
from typing import Literal

from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from pileflow.report.numbers import exponent_for, power_of_ten, pretty_unit

__all__ = ["COLOURS", "GREY", "INK", "axis_label", "log_axis", "tidy"]

INK, GREY = "#1c2530", "#8a95a1"
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
"""Told apart with any kind of colour vision. The first is always pileflow's own result."""


def tidy(axes: Axes) -> Axes:
    """Small inward ticks and a light frame."""
    axes.tick_params(which="both", direction="in", labelsize=8.5, color=GREY)
    axes.spines[:].set_color(GREY)
    return axes


def axis_label(name: str, unit: str, largest: float, *, log: bool = False) -> tuple[str, float]:
    """A label, and the power of ten in it by which values as large as `largest` are to be divided."""
    exponent = 0 if log else exponent_for(largest)
    scale = f"{power_of_ten(exponent) if exponent else ''} {pretty_unit(unit)}".strip()
    return ("log₁₀ " if log else "") + name + (f" ({scale})" if scale else ""), 10.0**exponent


def log_axis(axes: Axes, which: Literal["x", "y"], low: float, high: float) -> None:
    """A logarithmic axis with a few plain labels, which is far quicker to draw than Matplotlib's own."""
    # Limits first, or an empty panel would be scaled to data that it does not have.
    axes.set(**{f"{which}lim": (low, high), f"{which}scale": "log"})
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    steps = (1, 2, 5) if high < 150 * low else (1,)
    ticks = [step * 10.0**power for power in powers for step in steps]
    ticks = [tick for tick in ticks if 0.99 * low <= tick <= 1.01 * high]
    ticks = ticks[:: 1 + len(ticks) // 8]
    plain = len(steps) > 1 and low > 1e-4 and high < 1e6
    axis = axes.xaxis if which == "x" else axes.yaxis
    axis.set_ticks(ticks, [f"{tick:g}" if plain else _scientific(tick) for tick in ticks])
    axis.set_minor_locator(NullLocator())


def _scientific(tick: float) -> str:
    step, power = f"{tick:.0e}".split("e")
    if 0.01 <= tick <= 100:
        return f"{tick:g}"
    return ("" if step == "1" else f"{step}×") + power_of_ten(int(power))
