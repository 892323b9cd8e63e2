"""Advice for `Guarded(advice=)`, and the types that your own `Adviser` meets."""

from jaxminimax.advisers.leader import Leader
from jaxminimax.advisers.mixture import Mixture
from jaxminimax.advisers.protocol import Advice, Label, Row
from jaxminimax.advisers.stack import Stack

__all__ = ["Advice", "Label", "Leader", "Mixture", "Row", "Stack"]
