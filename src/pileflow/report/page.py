"""Self-contained HTML pages."""

import base64
import io
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from pileflow.report import numbers, wording
from pileflow.version import __version__

__all__ = ["embed", "render"]


def embed(figure: Any, *, dpi: int = 130) -> str:
    """A Matplotlib figure as a data URI, for an `img` tag."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=dpi, pil_kwargs={"compress_level": 3})
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


_ENVIRONMENT = Environment(
    loader=PackageLoader("pileflow.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.globals.update(version=__version__, numbers=numbers, wording=wording)


def render(template: str, **context: Any) -> str:
    """Fill a template of `report/templates`. Every value is escaped."""
    return _ENVIRONMENT.get_template(template).render(context)
