"""The loop over an exposure's rows, which ties photons to the read-out and bins the events."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy import float32, uint64

from pileflow.arrays import Array
from pileflow.simulation.draws import (
    Integer,
    Ruler,
    alias_tables,
    compiled,
    inlined,
    locate,
    random_word,
    uniform,
)
from pileflow.simulation.photons import Beam, Impacts, draw_impacts, frame_origin, new_impacts
from pileflow.simulation.readout import read_out
from pileflow.simulation.tables import ChipTables, OpticsTables
from pileflow.simulation.workspace import Events, Mode, Workspace, new_workspace

__all__ = ["KINDS", "LOG_COLUMNS", "PILED", "REJECTED", "Bins", "Runs", "Track", "expose", "read_impacts"]

REJECTED, PILED, KINDS = 0, 5, 6
"""Events are counted by kind: rejected, the pattern sizes 1 to 4, and valid ones of several photons."""

LOG_COLUMNS = ("row", "time", "x", "y", "channel", "size")

_BATCH = 1024  # photons that go through each stage together, which keeps its tables in the cache
_LONGEST = 2**20  # frames in one run, so that single precision still counts them

# Numba checks only this file for changes. A default argument is part of its cache key.
_SOURCES = hashlib.sha1(
    b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py"))))
).hexdigest()


class Track(NamedTuple):
    """An exposure's rows on the chip, in pixels."""

    camera: Array
    frames: Array
    position: Array
    travel: Array  # over the whole row
    smear: Array  # within one frame
    centre: Array
    angle: Array
    psf_angle: Array
    azimuth: Array
    dither: float


class Runs(NamedTuple):
    """What differs between simulated observations; the first axis is the observation."""

    seed: Array
    spectrum: Array  # [observation, camera × energy]
    radial: Array  # [observation, PSF image × radial cell]
    rate: Array  # [observation, row], photons per frame
    scale: Array  # factor on the number of frames
    cloud: Array
    threshold: Array
    centroid: Array
    pileup: bool
    tally: bool


class Bins(NamedTuple):
    """Where events are counted. The first and last ring, and the last band, catch what falls outside."""

    rings: Ruler
    band: Array  # of each channel
    sky_pixel: float


@inlined
def _bin_events(
    events: Events,
    count: Integer,
    beam: Beam,
    centre: tuple[float, float],
    bins: Bins,
    counter: Integer,
    counts: Array,
    places: Array,
) -> Integer:
    """Place each event within its peak pixel, and count it. `places` gets the offsets from the source."""
    half, blur = float32(0.5), float32(bins.sky_pixel)
    centre_x, centre_y = float32(centre[0]), float32(centre[1])
    for i in range(uint64(count)):
        counter, word = random_word(counter)
        source_x, source_y = frame_origin(beam, events.frame[i])
        x = float32(events.x[i]) + uniform(word, 0, 12) - source_x
        y = float32(events.y[i]) + uniform(word, 12, 12) - source_y
        places[i, 0], places[i, 1] = x, y
        if blur > 0:  # rounding to the sky grid, and the reader's dither within it
            x += blur * (uniform(word, 24, 8) - half + uniform(word, 32, 8) - half)
            y += blur * (uniform(word, 40, 8) - half + uniform(word, 48, 8) - half)
        x, y = x - centre_x, y - centre_y
        ring = locate(bins.rings, np.sqrt(x * x + y * y))
        size, band = uint64(events.size[i]), bins.band[uint64(events.channel[i])]
        counts[ring, size, band] += 1
        if (events.photons[i] > 1) & (size > 0):
            counts[ring, PILED, band] += 1
    return counter


@inlined
def _log_events(
    events: Events, count: Integer, places: Array, row: Integer, frames: Integer, log: Array, used: Integer
) -> Integer:
    for i in range(count):
        if events.size[i] > 0 and used < len(log):
            log[used, 0], log[used, 1] = row, events.frame[i] / frames
            log[used, 2], log[used, 3] = places[i, 0], places[i, 1]
            log[used, 4], log[used, 5] = events.channel[i], events.size[i]
            used += 1
    return used


@inlined
def _beam(track: Track, row: int, rate: float, frames: Integer, word: Integer) -> Beam:
    """Spread `frames` frames evenly along a row, from a random start within the first step."""
    shift = uniform(word, 0, 16)
    step_x, step_y = track.travel[row, 0] / frames, track.travel[row, 1] / frames
    return Beam(
        rate,
        track.position[row, 0] + shift * step_x + track.dither * (uniform(word, 16, 12) - 1),
        track.position[row, 1] + shift * step_y + track.dither * (uniform(word, 28, 12) - 1),
        step_x,
        step_y,
        track.smear[row, 0],
        track.smear[row, 1],
        track.dither,
        track.camera[row],
        track.angle[row],
        track.psf_angle[row],
        track.azimuth[row],
    )


@inlined
def _expose_once(
    optics: OpticsTables,
    chip: ChipTables,
    track: Track,
    runs: Runs,
    run: int,
    aliases: tuple[Array, Array],
    bins: Bins,
    scratch: tuple[Impacts, Workspace, Array],
    counts: Array,
    log: Array,
) -> Integer:
    impacts, work, places = scratch
    mode, logged = (
        Mode(runs.cloud[run] ** chip.sharpness_power, runs.threshold[run], runs.pileup, runs.tally),
        0,
    )
    counter, word = random_word(runs.seed[run])
    # Events draw from a stream of their own, so that a seed gives the same photons with and without pile-up.
    counter, later = random_word(counter)
    # Parts of a frame, and the wait for the next photon, carry over from row to row.
    owed, wait = np.float64(uniform(word, 0, 23)), -np.log(np.float64(uniform(word, 24, 23)))
    for row in range(len(track.frames)):
        owed += track.frames[row] * runs.scale[run]
        rate, centre = runs.rate[run, row], (track.centre[row, 0] + runs.centroid[run], track.centre[row, 1])
        while owed >= 1:
            frames = int(min(owed, _LONGEST))
            owed -= frames
            if rate * frames <= wait:
                wait -= rate * frames
                continue
            counter, word = random_word(counter)
            beam = _beam(track, row, rate, frames, word)
            batch = int(min(max(_BATCH / rate, 1), frames))
            for first in range(0, frames, batch):
                span = (first, min(first + batch, frames))
                count, wait, counter = draw_impacts(optics, beam, aliases, span, wait, counter, impacts)
                count, later = read_out(chip, mode, impacts, count, later, work)
                later = _bin_events(work.events, count, beam, centre, bins, later, counts, places)
                if len(log):
                    logged = _log_events(work.events, count, places, row, frames, log, logged)
    return logged


@compiled
def expose(
    optics: OpticsTables,
    chip: ChipTables,
    track: Track,
    runs: Runs,
    bins: Bins,
    counts: Array,
    log: Array,
    sources: str = _SOURCES,
) -> int:
    """Add each run's events to `counts[run, ring, kind, band]`.

    A single run's valid events also go to `log`, while it has room; returns how many. Their time is the
    share of their row that has passed.
    """
    room = int(2 * max(runs.rate.max(), _BATCH))
    scratch = new_impacts(room), new_workspace(chip, room), np.empty((4 * room, 2), float32)
    cameras = np.arange(0, runs.spectrum.shape[1] + 1, optics.acceptance.shape[2])
    images = np.arange(0, runs.radial.shape[1] + 1, len(optics.cells) // 2)
    logged = 0
    for run in range(len(runs.seed)):
        aliases = alias_tables(runs.spectrum[run], cameras), alias_tables(runs.radial[run], images)
        logged = _expose_once(optics, chip, track, runs, run, aliases, bins, scratch, counts[run], log)
    return logged


@compiled
def read_impacts(
    chip: ChipTables, columns: Array, counter: int, sources: str = _SOURCES
) -> tuple[Events, int]:
    """The events, and their number, from impacts given as rows of frame, x, y, charge and depth."""
    impacts = new_impacts(columns.shape[1])
    impacts.frame[:], impacts.x[:], impacts.y[:] = columns[0], columns[1], columns[2]
    impacts.charge[:], impacts.depth[:] = columns[3], columns[4]
    work = new_workspace(chip, len(impacts.x))
    count, _ = read_out(chip, Mode(1.0, 1.0, True, True), impacts, len(impacts.x), counter, work)
    return work.events, count
