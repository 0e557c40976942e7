"""Spectral models under XSPEC's names, their priors, and the quantities derived from them."""

from pileflow.spectra.component import Component, Parameter
from pileflow.spectra.derived import blackbody_radius, energy_flux, luminosity, norms
from pileflow.spectra.expressions import parse_model
from pileflow.spectra.functions import additive, multiplicative
from pileflow.spectra.library import COMPONENTS, builtin
from pileflow.spectra.model import FLUX, Model
from pileflow.spectra.priors import Prior, parse_assignments, parse_range
from pileflow.spectra.source import Source
from pileflow.spectra.tables import atable, mtable

__all__ = [
    "COMPONENTS",
    "FLUX",
    "Component",
    "Model",
    "Parameter",
    "Prior",
    "Source",
    "additive",
    "atable",
    "bbody",
    "bbodyrad",
    "bknpower",
    "blackbody_radius",
    "bremss",
    "compST",
    "cutoffpl",
    "diskbb",
    "edge",
    "energy_flux",
    "gaussian",
    "logpar",
    "luminosity",
    "mtable",
    "multiplicative",
    "norms",
    "parse_assignments",
    "parse_model",
    "parse_range",
    "pcfabs",
    "phabs",
    "phabs_angr",
    "powerlaw",
    "tbabs",
    "tbabs_angr",
    "tbpcf",
    "wabs",
    "ztbabs",
]

bbody = builtin("bbody")
bbodyrad = builtin("bbodyrad")
diskbb = builtin("diskbb")
bremss = builtin("bremss")
compST = builtin("compST")
powerlaw = builtin("powerlaw")
cutoffpl = builtin("cutoffpl")
bknpower = builtin("bknpower")
logpar = builtin("logpar")
gaussian = builtin("gaussian")
tbabs = builtin("tbabs")
tbabs_angr = builtin("tbabs_angr")
ztbabs = builtin("ztbabs")
phabs = builtin("phabs")
phabs_angr = builtin("phabs_angr")
wabs = builtin("wabs")
pcfabs = builtin("pcfabs")
tbpcf = builtin("tbpcf")
edge = builtin("edge")
