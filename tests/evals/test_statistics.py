from fractions import Fraction

import pytest

from untildone.evals.statistics import sign_flip_test, wilson


@pytest.mark.parametrize(
    ("passed", "cases", "interval"),
    [(35, 50, (0.5625, 0.8090)), (0, 10, (0, 0.2775)), (10, 10, (0.7225, 1))],
)
def test_interval_is_wilsons(passed, cases, interval):
    assert wilson(passed, cases) == pytest.approx(interval, abs=1e-4)


@pytest.mark.parametrize(
    ("better", "worse", "p_value"),
    [(0, 0, 1), (5, 0, 0.0625), (9, 1, 0.0215), (4, 4, 1), (170, 130, 0.0242)],
)
def test_paired_test_is_mcnemars_with_one_trial_a_case(better, worse, p_value):
    differences = map(Fraction, [1] * better + [-1] * worse + [0] * 20)
    assert sign_flip_test(differences) == pytest.approx(p_value, abs=5e-4)


def test_paired_test_weighs_the_size_of_each_change():
    assert sign_flip_test([Fraction(1), Fraction(1), Fraction(-1, 3)]) == 0.5
