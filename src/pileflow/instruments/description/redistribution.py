"""A CCD's line shape from a few constants per energy."""

import numpy as np
from scipy.special import ndtr

from pileflow.arrays import Array

__all__ = ["LINE_COLUMNS", "line_shapes"]

LINE_COLUMNS = (
    "shift",
    "sigma",
    "shoulder",
    "shoulder_offset",
    "shoulder_sigma",
    "tail",
    "tail_length",
    "shelf",
    "escape",
)
"""`shoulder`, `tail`, `shelf` and `escape` are areas over the peak's. The others are in keV."""

_SILICON_EDGE = 1.839
_SILICON_LINE = 1.740


def line_shapes(energies: Array, constants: Array, channel_edges: Array, *, lowest: float = 0) -> Array:
    """`[energy, channel]` probabilities, from `[LINE_COLUMNS, energy]` constants. Each row sums to one.

    A line is a Gaussian peak at E + shift, a Gaussian shoulder below it, an exponential tail and a flat shelf
    that both end at the peak, and above silicon's K edge an escape peak. Nothing lands below `lowest`.
    """
    shift, sigma, shoulder, offset, shoulder_sigma, tail, length, shelf, escape = constants[..., None]
    peak = np.maximum(energies[:, None] + shift, 1e-3)
    distance = np.maximum(channel_edges, lowest) - peak
    below = np.minimum(distance, 0)
    running = ndtr(distance / sigma) + shoulder * ndtr((distance + offset) / shoulder_sigma)
    running += tail * np.exp(below / length) + shelf * below / peak
    # The escape peak holds less charge, so it is narrower than its parent.
    running += escape * (energies[:, None] > _SILICON_EDGE) * ndtr((distance + _SILICON_LINE) / (0.8 * sigma))
    shapes = np.maximum(np.diff(running), 0)
    return shapes / np.maximum(shapes.sum(axis=1, keepdims=True), 1e-12)
