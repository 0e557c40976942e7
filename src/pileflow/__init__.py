"""Posteriors for piled-up X-ray CCD observations."""

from importlib import import_module
from typing import Any

from pileflow.errors import InputError
from pileflow.version import __version__

# Each name is imported on first use, so that `import pileflow` loads no numerical library.
_HOMES = {
    "ScanOptions": "workflows.scans",
    "load_estimator": "workflows.estimators",
    "Estimate": "workflows.estimate",
    "Result": "workflows.result",
    "compare": "workflows.compare",
    "fit": "workflows.fit",
    "load": "workflows.result",
    "predict": "workflows.predict",
    "read_observation": "observations",
    "simulate": "workflows.simulate",
    "survey": "workflows.survey",
    "train": "workflows.train",
    "validate": "workflows.validate",
    "paper": "workflows.paper",
}

__all__ = ["InputError", "__version__", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pileflow' has no attribute {name!r}")
    return getattr(import_module(f"pileflow.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
