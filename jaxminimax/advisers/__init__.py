"""Advice for `Guarded(advice=)`, and the types that your own `Adviser` meets."""

from jaxminimax.advisers.leader import Leader
from jaxminimax.advisers.mixture import Mixture
from jaxminimax.advisers.protocol import Advice, Label
from jaxminimax.advisers.skill import Skill
from jaxminimax.advisers.stack import Stack
from jaxminimax.engine.protocol import Row

__all__ = ["Advice", "Label", "Leader", "Mixture", "Row", "Skill", "Stack"]
