"""Send a hypothesis to a receiver that minimises mistakes, in the fewest examples."""

from jaxminimax.teaching import classes
from jaxminimax.teaching.covers import Cover, active_cover, greedy_cover
from jaxminimax.teaching.dimensions import (
    littlestone_dimension,
    recursive_teaching_dimension,
    teaching_dimension,
    vc_dimension,
)
from jaxminimax.teaching.inventing import invent
from jaxminimax.teaching.receiver import Delivery, receive, transmit
from jaxminimax.teaching.sender import Compression, Lesson, compress, teach

__all__ = [
    "Compression",
    "Cover",
    "Delivery",
    "Lesson",
    "active_cover",
    "classes",
    "compress",
    "greedy_cover",
    "invent",
    "littlestone_dimension",
    "receive",
    "recursive_teaching_dimension",
    "teach",
    "teaching_dimension",
    "transmit",
    "vc_dimension",
]
