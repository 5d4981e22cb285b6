"""Two evals of the same cases, compared case by case."""

from collections import Counter
from fractions import Fraction

from msgspec import Struct

from untildone.core.errors import SetupError
from untildone.evals.results import CaseResult, Results
from untildone.evals.statistics import sign_flip_test

_NOISE = 0.05


class Comparison(Struct, frozen=True, tag="comparison", tag_field="type"):
    """Over the cases that both evals have graded in full."""

    run: str
    baseline: str
    cases: int
    left_out: int
    before: float
    after: float
    better: tuple[str, ...]
    worse: tuple[str, ...]
    p_value: float
    beyond_noise: bool

    def __str__(self) -> str:
        way = "better" if self.after > self.before else "worse"
        finding = f"{way}, beyond noise" if self.beyond_noise else "within noise"
        rest = f" Not graded in both: {self.left_out}." if self.left_out else ""
        return (
            f"From {self.before:.0%} to {self.after:.0%} on {self.cases} shared cases: {finding} "
            f"(p = {self.p_value:.2g}). "
            f"{len(self.better)} did better, {len(self.worse)} worse.{rest}"
        )


def compare(before: Results, after: Results) -> Comparison:
    """Cases are paired by their name, or else by their task."""
    old, new = _by_identity(before), _by_identity(after)
    shared = [key for key in new if key in old and old[key].is_complete and new[key].is_complete]
    if not shared:
        raise SetupError(
            f"The evals {before.run} and {after.run} have graded no case in common. "
            "Compare finished evals of the same cases."
        )
    gains = {key: _rate(new[key]) - _rate(old[key]) for key in shared}
    p_value = sign_flip_test(gains.values())
    return Comparison(
        after.run,
        before.run,
        len(shared),
        len(old.keys() | new.keys()) - len(shared),
        float(sum(_rate(old[key]) for key in shared) / len(shared)),
        float(sum(_rate(new[key]) for key in shared) / len(shared)),
        tuple(new[key].label for key in shared if gains[key] > 0),
        tuple(new[key].label for key in shared if gains[key] < 0),
        p_value,
        p_value < _NOISE,
    )


def _rate(case: CaseResult) -> Fraction:
    return Fraction(case.passes, case.repeats)


def _by_identity(results: Results) -> dict[tuple[str, int], CaseResult]:
    seen: Counter[str] = Counter()
    cases = {}
    for case in results.cases:
        identity = case.name or case.task
        seen[identity] += 1
        cases[identity, seen[identity]] = case
    return cases
