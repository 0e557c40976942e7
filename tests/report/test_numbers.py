import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pileflow.report.latex import latex_text
from pileflow.report.numbers import rounded, value_text


@pytest.mark.parametrize(
    ("median", "minus", "plus", "text"),
    [
        (0.13172, 0.00113, 0.00108, "0.1317 +0.0011 -0.0011"),
        (-0.0004, 0.2, 0.0996, "0.00 +0.10 -0.20"),
        (1.643e38, 3.1e37, 4.1e37, "(1.64 +0.41 -0.31)e38"),
        (0.97, 0, 0, "0.97"),
        (0, 0, 0, "0"),
    ],
)
def test_values_are_rounded_to_two_digits_of_the_error(median, minus, plus, text):
    assert value_text({"median": median, "q16": median - minus, "q84": median + plus}) == text


def test_an_upper_limit_shows_no_median():
    assert value_text({"upper_limit": True, "q95": 3.14e-4}) == "< 3.1e-4"


@settings(derandomize=True, deadline=None)
@given(st.floats(-18, 45), st.floats(-5, 2), st.floats(0.1, 10))
def test_rounding_moves_a_value_by_far_less_than_its_error(power, relative, skew):
    median = 10**power
    minus = median * 10**relative
    number = rounded({"median": median, "q16": median - minus, "q84": median + minus * skew})
    for text, exact in zip(number[:3], (median, minus * skew, minus), strict=True):
        assert abs(float(text) * 10.0**number.exponent - exact) <= 0.06 * min(minus, minus * skew)


@settings(derandomize=True, deadline=None)
@given(st.text("\\{}$&%#_^~[]<>\n input²⁻"))
def test_latex_keeps_no_active_character(text):
    harmless = r"\\text(backslash|asciitilde|asciicircum)\{\}|\\[#$%&_{}]|\$[<>]\$|\{[][]\}|\$\^\{[-2]+\}\$"
    assert set(re.sub(harmless, "", latex_text(text))) <= set(" input")
