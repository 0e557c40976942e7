"""Moving binned quantities from one grid of bin edges to another."""

import numpy as np
from scipy.interpolate import make_interp_spline

from pileflow.arrays import Array

__all__ = ["centres", "hats", "interpolate", "rebin", "resample", "same_grid"]


def centres(edges: Array) -> Array:
    """The middle of each bin."""
    return (edges[1:] + edges[:-1]) / 2


def same_grid(one: Array, other: Array) -> bool:
    """Whether two sets of edges agree to the precision with which files store them."""
    return one.shape == other.shape and np.allclose(one, other, rtol=1e-5, atol=0)


def interpolate(values: Array, old: Array, new: Array, *, axis: int = -1) -> Array:
    """Linear interpolation along one axis from the points `old` to `new`, constant beyond the ends."""
    if len(old) == 1:
        return np.repeat(values, len(new), axis=axis)
    return make_interp_spline(old, values, k=1, axis=axis)(np.clip(new, old[0], old[-1]))


def hats(x: Array, nodes: Array) -> Array:
    """`[len(x), len(nodes)]` weights of linear interpolation, constant beyond the ends."""
    index = np.interp(x, nodes, np.arange(len(nodes)))
    return np.maximum(1 - np.abs(index[:, None] - np.arange(len(nodes))), 0)


def rebin(counts: Array, old: Array, new: Array) -> Array:
    """Share the contents of bins among other bins by their overlap, along the last axis."""
    running = np.cumulative_sum(counts, axis=-1, include_initial=True)
    return np.maximum(np.diff(interpolate(running, old, new)), 0)


def resample(values: Array, old: Array, new: Array) -> Array:
    """The mean over each new bin of a quantity that is constant in each old bin, and zero outside."""
    return values if same_grid(old, new) else rebin(values * np.diff(old), old, new) / np.diff(new)
