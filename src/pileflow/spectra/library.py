"""The built-in components by name."""

from pileflow.errors import InputError, unknown_name
from pileflow.spectra.absorbers import ABSORBERS
from pileflow.spectra.comptonisation import COMPST
from pileflow.spectra.lines import GAUSSIAN
from pileflow.spectra.model import Model
from pileflow.spectra.powerlaws import POWER_LAWS
from pileflow.spectra.thermal import THERMAL

__all__ = ["COMPONENTS", "builtin"]

COMPONENTS = {c.name: c for c in (*THERMAL, COMPST, *POWER_LAWS, GAUSSIAN, *ABSORBERS)}

# The abbreviations that XSPEC users type from habit.
_SHORT = {"bb": "bbody", "po": "powerlaw", "pow": "powerlaw", "ga": "gaussian", "gauss": "gaussian"}
_TABULATED = {"apec", "vapec", "mekal", "vmekal", "raymond", "xillver", "reflionx", "nsatmos"}
_SPELLINGS = {name.lower(): name for name in COMPONENTS} | _SHORT


def builtin(name: str) -> Model:
    """The model of one built-in component, named in any letter case."""
    if name.lower() in _TABULATED:
        raise InputError(f"{name} is not built in; give it as a table model, atable{{file}}")
    if name.lower() not in _SPELLINGS:
        raise unknown_name("model component", name, COMPONENTS)
    return Model.of(COMPONENTS[_SPELLINGS[name.lower()]])
