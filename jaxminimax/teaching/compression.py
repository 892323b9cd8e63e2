"""Replace a labelled sample by a lesson for what it teaches."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxminimax._checks import ArrayInput
from jaxminimax.teaching.inputs import as_examples, as_hypotheses, require_concrete
from jaxminimax.teaching.lesson import Lesson
from jaxminimax.teaching.program import distinct_rows
from jaxminimax.teaching.receiver import count_mistakes
from jaxminimax.teaching.sender import teach

if TYPE_CHECKING:
    import pandas as pd


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Compression:
    """A lesson for the hypothesis that fits a sample best.

    Attributes:
        lesson: the lesson for row `learned`.
        learned: the first row with the fewest mistakes on the sample.
        mistakes: how many it makes.
        tied: how many other distinct hypotheses fit the sample as well.
        sample_length: the number of examples in the sample.

    Example:
        >>> jm.teaching.compress(jm.teaching.classes.thresholds(8), [0, 2, 3, 7], [0, 0, 1, 1])
        Compression(sample of 4 to lesson of 2: learned=3, mistakes=0, tied=0)
    """

    lesson: Lesson
    learned: int
    mistakes: int
    tied: int
    sample_length: int

    def to_frame(self) -> "pd.DataFrame":
        """The lesson's frame, a row per example."""
        return self.lesson.to_frame()

    def __repr__(self) -> str:
        return (
            f"Compression(sample of {self.sample_length} to lesson of {len(self.lesson)}: "
            f"learned={self.learned}, mistakes={self.mistakes}, tied={self.tied})"
        )


def compress(hypotheses: ArrayInput, points: ArrayInput, labels: ArrayInput, **options: Any) -> Compression:
    """Learn the row with the fewest mistakes on a sample, and teach it.

    The lesson draws on the whole pool, not only on the sample. It also breaks the sample's ties, so it can
    be the longer of the two.

    Args:
        hypotheses: (N, T) values of 0 or 1, with a row per hypothesis.
        points: (n,) the sample's columns.
        labels: (n,) their labels.
        **options: keywords of `teach`.

    Returns:
        The learned row and its lesson.

    Example:
        >>> result = jm.teaching.compress(jm.teaching.classes.thresholds(8), [0, 2, 3, 7], [0, 0, 1, 1])
        >>> result.learned, result.lesson.points.tolist()
        (3, [3, 2])
    """
    require_concrete("compress", "combine receive and greedy_cover", hypotheses, points, labels)
    table = as_hypotheses(hypotheses)
    points, labels = as_examples(points, labels, table.shape[1])
    mistakes = count_mistakes(table, points, labels)
    learned = int(mistakes.argmin())
    best = np.asarray(table)[mistakes == mistakes[learned]].astype(bool)
    lesson = teach(table, learned, **options)
    return Compression(lesson, learned, int(mistakes[learned]), len(distinct_rows(best)) - 1, len(points))
