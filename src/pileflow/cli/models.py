"""`pileflow models`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument

from pileflow.cli.terminal import print_table, say

if TYPE_CHECKING:
    from pileflow.spectra import Parameter

__all__ = ["models"]

_HEAD = ("parameter", "unit", "default", "limits")


def _cells(name: str, parameter: "Parameter") -> tuple[str, ...]:
    default = str(parameter.prior) if parameter.fixed is None else f"fixed at {parameter.fixed:g}"
    return name, parameter.unit, default, "{:g}..{:g}".format(*parameter.limits)


def models(
    model: Annotated[
        str | None, Argument(metavar="[MODEL]", help="An expression, to list its parameters by name.")
    ] = None,
) -> None:
    """List the spectral components and their default priors."""
    from pileflow.spectra import COMPONENTS, FLUX, parse_model

    if model is not None:
        parsed = parse_model(model)
        say(str(parsed), bold=True)
        print_table(_HEAD, (_cells(*item) for item in parsed.parameters.items()))
        return
    for additive, heading in ((True, "additive"), (False, "multiplicative")):
        rows = []
        for component in (each for each in COMPONENTS.values() if each.additive == additive):
            for index, parameter in enumerate(component.parameters):
                name, about = ("", "") if index else (component.name, component.description)
                rows.append((name, *_cells(parameter.name, parameter), about))
        print_table((heading, *_HEAD, ""), rows)
        say()
    say(f"Every model has `flux` ({FLUX.unit}, absorbed, {FLUX.prior}) in place of XSPEC's norms,")
    say("and a flux `ratio` for each further additive component.")
    say("Table models are atable{file} and mtable{file}.")
    say("For an expression's parameters: pileflow models 'tbabs*(diskbb+powerlaw)'")
