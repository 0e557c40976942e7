"""From impacts to events: each frame is exposed and searched, and its events get a channel."""

import numpy as np
from numpy import float32, uint64

from pileflow.simulation.clouds import deposit, follow, spread_clouds, units
from pileflow.simulation.draws import Integer, inlined, locate, random_word, uniform
from pileflow.simulation.patterns import (
    at,
    cluster_size,
    erase_if_large,
    is_peak,
    island_size,
    square_sum,
    summit,
)
from pileflow.simulation.photons import Impacts
from pileflow.simulation.tables import UNITS_PER_KEV, ChipTables
from pileflow.simulation.workspace import MARGIN, Mode, Workspace

__all__ = ["read_out"]


@inlined
def _split_floor(chip: ChipTables, mode: Mode, peak: Integer, neighbours: Integer) -> Integer:
    """The charge above which a neighbour joins the peak."""
    if chip.split_fraction > 0:
        split = chip.split_fraction * (peak + neighbours * chip.split_of_three)
        return np.int32(max(split, chip.readout * UNITS_PER_KEV) * mode.threshold)
    return units(max(chip.split, chip.readout) * mode.threshold)


@inlined
def _strip_large_clusters(
    chip: ChipTables, mode: Mode, work: Workspace, lit: Integer, trigger: Integer
) -> None:
    """Remove the clusters of over four pixels, in the order in which they are read out.

    Where the split threshold is a fraction of the peak, a large cluster leaves pixels behind that a weaker
    event can take, or that form events of their own although they are no local maxima.
    """
    grid, stride, seed = work.charge, chip.width + 2 * MARGIN, 0
    while seed < len(grid):
        previous, seed = seed, len(grid)
        for i in range(lit):
            if previous < work.lit[i] < seed and at(grid, work.lit[i]) > trigger:
                seed = work.lit[i]
        if seed < len(grid):
            peak = summit(grid, seed, stride)
            sides = max(at(grid, peak - 1), at(grid, peak + 1)) + max(
                at(grid, peak - stride), at(grid, peak + stride)
            )
            erase_if_large(grid, seed, stride, _split_floor(chip, mode, at(grid, peak), sides), work.cluster)


@inlined
def _recognise(chip: ChipTables, mode: Mode, work: Workspace, peak: Integer, event: Integer) -> bool:
    """Describe the event around a peak. False if it is no event after all."""
    grid, stride = work.charge, chip.width + 2 * MARGIN
    right, up = at(grid, peak + 1) > at(grid, peak - 1), at(grid, peak + stride) > at(grid, peak - stride)
    dx, dy = 2 * np.int64(right) - 1, 2 * np.int64(up) - 1
    beside, above = at(grid, peak + dx), at(grid, peak + dy * stride)
    floor = _split_floor(chip, mode, at(grid, peak), beside + above)
    in_x, in_y = beside > floor, above > floor
    members = (in_x, in_y, in_x & in_y & (at(grid, peak + dx + dy * stride) > floor))
    if len(chip.grades):
        size = island_size(grid, peak, stride, floor, chip.grades)
    else:
        size = cluster_size(grid, peak, dx, dy * stride, floor, members)

    energy = square_sum(grid, peak, dx, dy * stride, members)
    if mode.tally:
        work.events.photons[event] = square_sum(work.hits, peak, dx, dy * stride, members)
    if chip.calibrated:  # splinters that add up to an event of their own keep their summed charge
        energy = square_sum(work.whole, peak, dx, dy * stride, members) or energy

    row = np.int64((peak + 0.5) * (1 / stride))
    x, y = peak - row * stride - MARGIN, row - MARGIN
    if not (1 < x < chip.width - 2 and 1 < y < chip.height - 2):
        far_x, far_y = x + dx * np.int64(in_x), y + dy * np.int64(in_y)
        size *= (
            min(x, far_x, y, far_y) > 0 and max(x, far_x) < chip.width - 1 and max(y, far_y) < chip.height - 1
        )
    work.events.x[event], work.events.y[event], work.events.size[event], work.energy[event] = (
        x,
        y,
        size,
        energy,
    )
    return size >= 1 - mode.tally


@inlined
def _find_events(chip: ChipTables, mode: Mode, impacts: Impacts, count: Integer, work: Workspace) -> Integer:
    """Expose, search and clear the chip, frame by frame."""
    stride, following = uint64(chip.width + 2 * MARGIN), chip.calibrated or mode.tally
    trigger = np.int64(units(max(chip.event, chip.readout) * mode.threshold))
    one, first, events = uint64(1), uint64(0), uint64(0)
    while first < count:
        frame, last, lit, peaks = impacts.frame[first], first, uint64(0), uint64(0)
        while True:
            lit = deposit(work, impacts, last, stride, trigger, lit)
            if following:
                lit = follow(chip, work, impacts, last, trigger, lit)
            last += one
            if last == count or impacts.frame[last] != frame or not mode.pileup:
                break
        if chip.split_fraction > 0 and not len(chip.grades) and last > first + one:
            _strip_large_clusters(chip, mode, work, lit, trigger)
        for i in range(lit):
            pixel = work.lit[i]
            work.lit[peaks] = pixel
            peaks += uint64(is_peak(work.charge, pixel, np.int64(stride)))
        for i in range(peaks):
            work.events.frame[events] = frame
            events += uint64(_recognise(chip, mode, work, work.lit[i], events))
        for i in range(first, last):
            corner = uint64(work.corner[i])
            work.charge[corner] = work.charge[corner + one] = 0
            work.charge[corner + stride] = work.charge[corner + stride + one] = 0
            if following:
                work.whole[work.struck[i]] = work.hits[work.struck[i]] = 0
        first = last
    return np.int64(events)


@inlined
def read_out(
    chip: ChipTables, mode: Mode, impacts: Impacts, count: Integer, counter: Integer, work: Workspace
) -> tuple[Integer, Integer]:
    """Turn the first `count` impacts into `work.events`. Returns their number and the new counter."""
    spread_clouds(chip, mode, impacts, uint64(count), work)
    count = _find_events(chip, mode, impacts, uint64(count), work)
    events = work.events
    for i in range(uint64(count)):
        energy = float32(work.energy[i]) * float32(1 / UNITS_PER_KEV)
        size = events.size[i] * np.int32((energy >= chip.channels.edges[0]) & (energy <= float32(chip.upper)))
        channel = locate(chip.channels, energy)
        if len(chip.gain):
            counter, word = random_word(counter)
            # Clouds have no preferred direction, so the four types of one size are equally likely.
            kind = uint64(max(4 * size - 7 + np.int64(word & uint64(3)), 0))
            channel = locate(
                chip.channels,
                chip.gain[channel, kind, 0] + uniform(word, 8, 12) * chip.gain[channel, kind, 1],
            )
        events.size[i], events.channel[i] = size, channel
    return count, counter
