"""The losses that a `Game` can be scored by, and `Loss`, the base of your own."""

from jaxminimax.losses.brier import Brier
from jaxminimax.losses.log import Log
from jaxminimax.losses.loss import Loss
from jaxminimax.losses.pinball import Absolute, Pinball
from jaxminimax.losses.square import Square
from jaxminimax.losses.zero_one import ZeroOne

__all__ = ["Absolute", "Brier", "Log", "Loss", "Pinball", "Square", "ZeroOne"]
