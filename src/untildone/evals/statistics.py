"""How far a pass rate can be trusted."""

import math
from collections import Counter
from collections.abc import Iterable
from fractions import Fraction
from statistics import NormalDist

_Z_95 = NormalDist().inv_cdf(0.975)
_MOST_FOR_AN_EXACT_TEST = 200


def wilson(passed: float, cases: int) -> tuple[float, float]:
    """The 95% interval of a rate. A case that passed half of its trials counts as a half."""
    if not cases:
        return 0.0, 1.0
    centre = passed + _Z_95**2 / 2
    margin = _Z_95 * math.sqrt(passed * (cases - passed) / cases + _Z_95**2 / 4)
    low, high = ((centre + side * margin) / (cases + _Z_95**2) for side in (-1, 1))
    return (low if passed else 0.0), (high if passed < cases else 1.0)


def chance_of_all(passed: int, trials: int, k: int) -> float:
    """That k trials, drawn from these, are all among the passed ones."""
    return math.comb(passed, k) / math.comb(trials, k)


def sign_flip_test(differences: Iterable[Fraction]) -> float:
    """The chance of a total at least this far from 0, if each sign were the toss of a coin.

    With one trial a case, this is McNemar's exact test.
    """
    changed = [each for each in differences if each]
    unit = math.lcm(*(each.denominator for each in changed))
    steps = [int(each * unit) for each in changed]
    observed = abs(sum(steps))
    if len(steps) > _MOST_FOR_AN_EXACT_TEST:
        spread = math.sqrt(sum(step**2 for step in steps))
        return min(1.0, 2 * NormalDist(0, spread).cdf(min(map(abs, steps)) - observed))
    ways = Counter({0: 1})
    for step in steps:
        before, ways = ways, Counter()
        for total, count in before.items():
            ways[total + step] += count
            ways[total - step] += count
    return sum(count for total, count in ways.items() if abs(total) >= observed) / ways.total()
