"""Exact solutions of short games with hidden or costly outcomes, or with an adversary who picks the losses."""

from jaxminimax.exact.closed_form import QueryRule, TwoRound, two_round
from jaxminimax.exact.enumeration import WorstCase, worst_case
from jaxminimax.exact.induction import chosen_points_value, open_value
from jaxminimax.exact.solver import Solution, solve
from jaxminimax.exact.stochastic import stochastic_value

__all__ = [
    "QueryRule",
    "Solution",
    "TwoRound",
    "WorstCase",
    "chosen_points_value",
    "open_value",
    "solve",
    "stochastic_value",
    "two_round",
    "worst_case",
]
