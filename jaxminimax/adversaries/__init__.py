"""The outcomes' side of a simulated game: five adversaries, and the protocol for writing another."""

from jaxminimax.adversaries.builtin import Coin, Contrarian, Distribution, Fixed, Planted
from jaxminimax.adversaries.protocol import Adversary, Turn

__all__ = ["Adversary", "Coin", "Contrarian", "Distribution", "Fixed", "Planted", "Turn"]
