"""The pattern rules, on drawn frames and against a slow reading of the same rules."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from pileflow.instruments import Cloud, load_instrument
from pileflow.simulation.lone import detect, lone_response


def without_cloud(name):
    """A chip on which one impact lights one pixel, and an event's energy is its pixels' sum."""
    instrument = load_instrument(name)
    cloud = Cloud(shape="none", energies=np.array([1.0]), sizes=np.array([[0.1]]))
    return replace(
        instrument,
        detector=replace(instrument.detector, cloud=cloud),
        response=replace(instrument.response, calibrated=False),
    )


@pytest.fixture(scope="module")
def clusters():
    return without_cloud("erosita")


@pytest.fixture(scope="module")
def islands():
    return without_cloud("swift-xrt")


def valid_events(instrument, image, corner=100):
    y, x = np.nonzero(image)
    events = detect(instrument, np.zeros(len(x)), corner + x + 0.5, corner + y + 0.5, np.asarray(image)[y, x])
    found = zip(events.x - corner, events.y - corner, events.size, events.channel, strict=True)
    return sorted(tuple(map(int, event)) for event in found if event[2])


@pytest.mark.parametrize(
    ("image", "sizes"),
    [
        ([[1.0]], [1]),
        ([[1.0, 0.05]], [1]),  # under the threshold
        ([[1.0, 0.5]], [2]),
        ([[1.0, 0.5], [0.4, 0]], [3]),
        ([[0.5, 1.0], [0.4, 0]], []),  # the peak is not at the corner
        ([[1.0, 0.5], [0.4, 0.2]], [4]),
        ([[1.0, 0.5], [0.2, 0.4]], []),  # the weakest is not opposite the peak
        ([[0.5, 1.0, 0.4]], []),
        ([[1.0, 0], [0, 0.5]], [1, 1]),  # corners do not join
        ([[6.0, 5.0]], []),  # over 10 keV
    ],
)
def test_cluster_rules(clusters, image, sizes):
    assert [event[2] for event in valid_events(clusters, image)] == sizes


def test_the_chips_edge_spoils_an_event(clusters):
    assert valid_events(clusters, [[0, 0], [0, 1.0]], corner=0)
    assert not valid_events(clusters, [[0, 0], [0.3, 1.0]], corner=0)


def slow_clusters(image, edges):
    labels, count = ndimage.label(image > 0.06)
    for label in range(1, count + 1):
        charge = np.where(labels == label, image, 0)
        y, x = np.nonzero(charge)
        top, left = np.unravel_index(charge.argmax(), charge.shape)
        steps, values = np.abs(y - top) + np.abs(x - left), charge[y, x]
        compact = np.ptp(x) <= 1 and np.ptp(y) <= 1
        if compact and (steps.max() <= 1 or (len(x) == 4 and steps[values.argmin()] == 2)):
            yield int(left), int(top), len(x), int(np.searchsorted(edges, values.sum()) - 1)


def test_crowded_frames_match_connected_components(clusters):
    rng, edges, seen = np.random.default_rng(0), clusters.response.channel_edges, set()
    for _ in range(200):
        image = rng.uniform(0.1, 2, (12, 12)) * (rng.random((12, 12)) < 0.3)
        ours, slow = valid_events(clusters, image), sorted(slow_clusters(image, edges))
        assert [event[:3] for event in ours] == [event[:3] for event in slow]
        np.testing.assert_allclose([e[3] for e in ours], [e[3] for e in slow], atol=1)
        seen |= {event[2] for event in ours}
    assert seen == {1, 2, 3, 4}


@pytest.mark.parametrize(
    ("image", "sizes"),
    [
        ([[1.0, 0.5]], [2]),
        ([[1.0, 0.5, 0.3]], [2]),  # the third pixel is outside the island, and no maximum
        ([[0.5, 1.0, 0.4]], []),
        ([[1.0, 0, 0.5]], [1, 1]),
        ([[0.2]], []),  # under the event threshold
    ],
)
def test_island_rules(islands, image, sizes):
    assert [event[2] for event in valid_events(islands, image)] == sizes


@pytest.mark.parametrize("name", ["erosita", "swift-xrt", "chandra-acis"])
def test_with_a_missions_response_a_lone_photon_keeps_its_channel(name):
    kept = sum(lone_response(load_instrument(name))).diagonal()
    np.testing.assert_allclose(kept[5:], 1, atol=0.01)


def test_a_pixel_under_a_large_clusters_split_threshold_is_an_event_of_its_own(clusters):
    fractional = replace(clusters, detector=replace(clusters.detector, split_fraction=0.1))
    image = [[2.0, 3.0, 0], [3.0, 9.0, 0.5], [0, 2.0, 0]]
    assert not valid_events(clusters, image)
    assert [event[:3] for event in valid_events(fractional, image)] == [(2, 1, 1)]
