"""Which pixels around a peak form one event, and whether it is valid.

Each rule returns the pattern size, or 0 if the event is rejected. The rules avoid branches, because
pile-up makes them unpredictable.
"""

import numpy as np
from numpy import uint64

from pileflow.arrays import Array
from pileflow.simulation.draws import Integer, inlined

__all__ = ["at", "cluster_size", "erase_if_large", "is_peak", "island_size", "square_sum", "summit"]


@inlined
def at(grid: Array, pixel: Integer) -> Integer:
    """The grid's value at a flat index that is known not to be negative."""
    return np.int64(grid[uint64(pixel)])


@inlined
def is_peak(grid: Array, pixel: Integer, stride: Integer) -> bool:
    """No pixel that shares a side is stronger. Of two equal pixels the first wins."""
    before = max(at(grid, pixel - 1), at(grid, pixel - stride))
    after = max(at(grid, pixel + 1), at(grid, pixel + stride))
    return (at(grid, pixel) > before) & (at(grid, pixel) >= after)


@inlined
def square_sum(
    grid: Array, peak: Integer, dx: Integer, dy: Integer, members: tuple[bool, bool, bool]
) -> Integer:
    """The sum over the peak and those of its 2×2 square (beside, above, opposite) that are members."""
    # The others read pixel 0, which is always empty; a choice between values would compile to a branch.
    beside, above = at(grid, (peak + dx) * members[0]), at(grid, (peak + dy) * members[1])
    return at(grid, peak) + beside + above + at(grid, (peak + dx + dy) * members[2])


@inlined
def cluster_size(
    grid: Array, peak: Integer, dx: Integer, dy: Integer, floor: Integer, members: tuple[bool, bool, bool]
) -> Integer:
    """Pixels that share a side join. Valid are one, two, an L with the peak at its corner, and a square
    whose weakest pixel is opposite the peak. `dx` and `dy` step to the peak's stronger neighbours."""
    beside, above, square = members
    opposite = peak + dx + dy
    strays = (
        max(at(grid, peak - dx), at(grid, peak - dy)),
        max(at(grid, (peak + 2 * dx) * beside), at(grid, (peak + dx - dy) * beside)),
        max(at(grid, (peak + 2 * dy) * above), at(grid, (peak - dx + dy) * above)),
        max(at(grid, (opposite + dx) * square), at(grid, (opposite + dy) * square)),
        at(grid, opposite * (beside ^ above)),
    )
    even = at(grid, opposite * square) < min(at(grid, peak + dx), at(grid, peak + dy)) + (not square)
    return (1 + np.int64(beside) + np.int64(above) + np.int64(square)) * ((max(strays) <= floor) & even)


@inlined
def island_size(grid: Array, peak: Integer, stride: Integer, floor: Integer, grades: Array) -> Integer:
    """An event is a 3×3 local maximum, graded by its neighbours. Returns −1 where a corner is stronger."""
    neighbours, bit, strongest = uint64(0), uint64(0), 0
    for step in (-stride - 1, -stride, 1 - stride, -1, 1, stride - 1, stride, stride + 1):
        charge = at(grid, peak + step)
        neighbours |= uint64(charge > floor) << bit
        strongest = max(strongest, charge)
        bit += uint64(1)
    return np.int64(grades[neighbours]) if at(grid, peak) >= strongest else -1


@inlined
def summit(grid: Array, pixel: Integer, stride: Integer) -> Integer:
    """The local maximum that a climb from `pixel` ends on."""
    here = np.int64(-1)
    while here != pixel:
        here = pixel
        for step in (-stride, -1, 1, stride):
            if at(grid, here + step) > at(grid, pixel):
                pixel = here + step
    return pixel


@inlined
def erase_if_large(grid: Array, seed: Integer, stride: Integer, floor: Integer, members: Array) -> None:
    """Grow a cluster from `seed` through the pixels above `floor`, and empty it if it has more than four."""
    # A member's charge is negated while the cluster grows, so that it is taken once.
    members[0], grid[seed], size, done = seed, -grid[seed], 1, 0
    while done < size:
        for step in (-stride, -1, 1, stride):
            pixel = members[done] + step
            if grid[pixel] > floor:
                members[size], grid[pixel] = pixel, -grid[pixel]
                size += 1
        done += 1
    for i in range(size):
        grid[members[i]] *= -1 if size <= 4 else 0
