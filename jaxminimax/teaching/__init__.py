"""Send a hypothesis to a receiver that minimises mistakes, in the fewest examples."""

from . import classes
from .channel import Delivery, transmit
from .compression import Compression, compress
from .covers import Cover, active_cover, greedy_cover
from .dimensions import littlestone_dimension, recursive_teaching_dimension, teaching_dimension, vc_dimension
from .lesson import Lesson
from .receiver import receive
from .sender import teach

__all__ = [
    "Compression",
    "Cover",
    "Delivery",
    "Lesson",
    "active_cover",
    "classes",
    "compress",
    "greedy_cover",
    "littlestone_dimension",
    "receive",
    "recursive_teaching_dimension",
    "teach",
    "teaching_dimension",
    "transmit",
    "vc_dimension",
]
