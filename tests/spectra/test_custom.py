"""Table models and Python functions."""

import math

import numpy as np
import pytest
from spectra.table_files import table_hdus

from pileflow.errors import InputError
from pileflow.spectra import Prior, Source, additive, multiplicative, parse_model, powerlaw

BAND = (0.5, 2)
EDGES = np.geomspace(0.4, 8, 300)


def spectrum(model, **fixed):
    source = Source.build(model, band=BAND, fixed={"flux": 1e-10} | fixed)
    return source.photons(source.complete({}), EDGES)[0]


@pytest.fixture
def path(tmp_path):
    table_hdus().writeto(tmp_path / "My (old) table+.fits")
    return tmp_path / "My (old) table+.fits"


def test_table_at_a_node_is_the_tabulated_model(path):
    ours = spectrum(f"ATABLE{{{path}}}", slope=1, e_fold=3, bump=0)
    np.testing.assert_allclose(ours, spectrum("cutoffpl", PhoIndex=1, HighECut=3), rtol=0.02)


def test_a_logarithmic_axis_may_start_at_zero(path, tmp_path):
    hdus = table_hdus()
    hdus["PARAMETERS"].data["VALUE"][1, 0] = hdus["SPECTRA"].data["PARAMVAL"][::4, 1] = 0
    hdus.writeto(tmp_path / "zero.fits")
    for ours, theirs in ((2, 2), (0.001, 0.1)):
        np.testing.assert_allclose(
            spectrum(f"atable{{{tmp_path}/zero.fits}}", slope=1, e_fold=ours),
            spectrum(f"atable{{{path}}}", slope=1, e_fold=theirs),
            rtol=1e-4,
            atol=1e-14,
        )


def test_table_gives_priors_and_fixed_values(path):
    source = Source.build(f"atable{{{path}}}", band=BAND)
    assert source.priors["slope"] == Prior(0.6, 2)
    assert source.priors["E_fold"] == Prior(0.1, 10, log=True)
    assert source.fixed == {"bump": 0.5, "z": 0}


@pytest.mark.parametrize("emits", [True, False])
def test_free_redshift_equals_fixed_redshift(tmp_path, emits):
    table_hdus(additive=emits).writeto(path := tmp_path / "table.fits")
    model = f"atable{{{path}}}" if emits else f"mtable{{{path}}}*bbody"
    fixed = {"slope": 1.3, "E_fold": 2} | ({} if emits else {"kT": 1})
    source = Source.build(model, band=BAND, priors={"z": "0..1"}, fixed=fixed)
    both = source.photons(source.complete({"flux": 1e-10, "z": [0.1, 0.3]}), EDGES)
    np.testing.assert_allclose(both[1], spectrum(model, z=0.3, **fixed), rtol=1e-4)


def test_changed_table_is_noticed(path):
    source = Source.build(f"atable{{{path}}}", band=BAND)
    assert Source.from_dict(source.to_dict()) == source
    hdus = table_hdus()
    hdus["SPECTRA"].data["INTPSPEC"][0] *= 2
    hdus.writeto(path, overwrite=True)
    with pytest.raises(InputError, match="has changed"):
        Source.from_dict(source.to_dict())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda hdus: hdus[0].header.set("ADDMODEL", False), "write mtable"),
        (lambda hdus: hdus[0].header.set("NXFLTEXP", 3), "NXFLTEXP"),
        (lambda hdus: hdus.pop(2), "ENERGIES"),
        (lambda hdus: hdus[3].data["INTPSPEC"].fill(np.nan), "NaN"),
        (lambda hdus: hdus[3].data["PARAMVAL"].fill(1), "grid's order"),
        (lambda hdus: hdus[2].data["ENERG_LO"].fill(1), "must increase"),
        (lambda hdus: hdus[1].data["NUMBVALS"].fill(2), "12 spectra for a grid of 4"),
    ],
)
def test_damaged_table(path, damage, message):
    hdus = table_hdus()
    damage(hdus)
    hdus.writeto(path, overwrite=True)
    with pytest.raises(InputError, match=message):
        parse_model(f"atable{{{path}}}")


def test_functions_equal_the_built_in_model():
    slope = additive(lambda energy, index: energy**-index, name="slope", index="0..4")
    rolloff = multiplicative(lambda energy, fold: np.exp(-energy / fold), fold="log:1..10")
    expected = spectrum("cutoffpl", PhoIndex=1.5, HighECut=3)
    np.testing.assert_allclose(spectrum(rolloff * slope, index=1.5, fold=3), expected, rtol=1e-5)


def test_function_must_be_passed_again_on_loading():
    model = powerlaw + additive(lambda energy: 1 / energy, name="tail")
    source = Source.build(model, band=BAND)
    assert Source.from_dict(source.to_dict(), model=model) == source
    with pytest.raises(InputError, match="Python function"):
        Source.from_dict(source.to_dict())
    with pytest.raises(InputError, match="saved model is"):
        Source.from_dict(source.to_dict(), model=model + powerlaw)


@pytest.mark.parametrize(
    ("function", "message"), [(lambda energy: 1 - energy, "negative"), (math.exp, "must take energy")]
)
def test_bad_function(function, message):
    with pytest.raises(InputError, match=message):
        spectrum(additive(function))
