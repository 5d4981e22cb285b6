"""Measure an agent on a set of cases."""

from untildone.evals.api import evaluate, evaluate_sync
from untildone.evals.case import Case
from untildone.evals.cases import read_cases
from untildone.evals.comparison import Comparison, compare
from untildone.evals.results import Results

__all__ = ["Case", "Comparison", "Results", "compare", "evaluate", "evaluate_sync", "read_cases"]
