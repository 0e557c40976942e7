"""Charge clouds: which pixels a photon's charge goes to, and how they add up over a frame."""

import numpy as np
from numpy import float32, uint64

from pileflow.simulation.draws import Integer, inlined
from pileflow.simulation.patterns import at
from pileflow.simulation.photons import Impacts
from pileflow.simulation.tables import CLOUD_ENERGIES, DEPTH_BITS, SHARE_STEPS, UNITS_PER_KEV, ChipTables
from pileflow.simulation.workspace import MARGIN, Mode, Workspace

__all__ = ["deposit", "follow", "spread_clouds", "units"]


@inlined
def units(charge: float) -> Integer:
    return np.int32(float32(charge) * float32(UNITS_PER_KEV))


@inlined
def _split(chip: ChipTables, position: float32, sharpness: float32) -> tuple[Integer, Integer, float32]:
    """Along one axis: the struck pixel, the lower of the two that share the cloud, and the higher's share."""
    pixel, lower = np.int32(position), np.int32(position + float32(0.5)) - 1
    past_edge = position - float32(lower + 1)
    spill = chip.shares[np.uint32(min(abs(past_edge) * sharpness, float32(SHARE_STEPS)))]
    return pixel, lower, float32(0.5) + np.copysign(float32(0.5) - spill, past_edge)


@inlined
def spread_clouds(chip: ChipTables, mode: Mode, impacts: Impacts, count: Integer, work: Workspace) -> None:
    """Find the four pixels under each cloud. A photon that misses the chip loses its charge."""
    stride, factor = chip.width + 2 * MARGIN, float32(mode.sharpening)
    if len(chip.sharpness) > 1:
        for i in range(count):
            level = np.uint32(
                min(impacts.charge[i] * float32(1 / chip.cloud_step), float32(CLOUD_ENERGIES - 1))
            )
            work.sharpness[i] = chip.sharpness[(uint64(level) << uint64(DEPTH_BITS)) + impacts.depth[i]]
    for i in range(count):
        x, y = impacts.x[i], impacts.y[i]
        if min(x, y) < 0 or x >= float32(chip.width) or y >= float32(chip.height):
            x, y, impacts.charge[i] = float32(0), float32(0), 0
        sharpness = factor * (work.sharpness[i] if len(chip.sharpness) > 1 else chip.sharpness[0])
        column, left, work.right[i] = _split(chip, x, sharpness)
        row, lower, work.upper[i] = _split(chip, y, sharpness)
        work.corner[i] = (lower + MARGIN) * stride + left + MARGIN
        work.struck[i] = (row + MARGIN) * stride + column + MARGIN


@inlined
def _list_if_lit(
    work: Workspace, pixel: Integer, before: Integer, charge: Integer, trigger: Integer, lit: Integer
) -> Integer:
    """List a pixel if the added charge lifts it over the event threshold."""
    work.lit[lit] = pixel
    return lit + uint64(uint64(trigger - before) < uint64(charge))


@inlined
def deposit(
    work: Workspace, impacts: Impacts, i: Integer, stride: Integer, trigger: Integer, lit: Integer
) -> Integer:
    """Share one photon's charge among its four pixels."""
    charge, corner, one = impacts.charge[i] * float32(UNITS_PER_KEV), uint64(work.corner[i]), uint64(1)
    upper = charge * work.upper[i]
    lower_right, upper_right = (charge - upper) * work.right[i], upper * work.right[i]
    parts = (
        np.int32(charge - upper - lower_right),
        np.int32(lower_right),
        np.int32(upper - upper_right),
        np.int32(upper_right),
    )
    pixels = corner, corner + one, corner + stride, corner + stride + one
    # All four are read before any is written, so that none waits for another.
    before = (
        at(work.charge, pixels[0]),
        at(work.charge, pixels[1]),
        at(work.charge, pixels[2]),
        at(work.charge, pixels[3]),
    )
    for k in range(4):
        work.charge[pixels[k]] = before[k] + parts[k]
    for k in range(4):
        lit = _list_if_lit(work, pixels[k], before[k], parts[k], trigger, lit)
    return lit


@inlined
def follow(
    chip: ChipTables, work: Workspace, impacts: Impacts, i: Integer, trigger: Integer, lit: Integer
) -> Integer:
    """Remember which pixel a photon struck, and with what charge."""
    struck, real = uint64(work.struck[i]), impacts.charge[i] > 0
    work.whole[struck] += np.int32(impacts.charge[i] * float32(UNITS_PER_KEV) + float32(0.5))
    work.hits[struck] += real
    # With a mission's response a lone photon is always counted, so its own pixel must trigger.
    before = at(work.charge, struck)
    missing = max(trigger + 1 - before, 0) * (chip.calibrated & real)
    work.charge[struck] = before + missing
    return _list_if_lit(work, struck, before, missing, trigger, lit)
