"""The losses that a `Game` can be scored by, and `Loss`, the base of your own."""

from jaxminimax.losses.categorical import Brier, Log, ZeroOne
from jaxminimax.losses.loss import Absolute, Loss, Pinball, Square
from jaxminimax.losses.quantiles import Quantiles

__all__ = ["Absolute", "Brier", "Log", "Loss", "Pinball", "Quantiles", "Square", "ZeroOne"]
