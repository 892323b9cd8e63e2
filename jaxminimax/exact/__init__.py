"""Exact solutions of short games in which outcomes are hidden or cost something to see."""

from jaxminimax.exact.closed_form import QueryRule, TwoRound, two_round
from jaxminimax.exact.enumeration import WorstCase, worst_case
from jaxminimax.exact.solver import Solution, solve
from jaxminimax.exact.stochastic import stochastic_value

__all__ = ["QueryRule", "Solution", "TwoRound", "WorstCase", "solve", "stochastic_value", "two_round", "worst_case"]
