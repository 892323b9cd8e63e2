"""What `teach` returns."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import jax
import numpy as np
from jaxtyping import Bool, Int

if TYPE_CHECKING:
    import pandas as pd

_SHOWN = 8


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Lesson:
    """Labelled points, without padding. A point that is sent several times is listed that often."""

    points: Int[np.ndarray, " examples"]
    labels: Int[np.ndarray, " examples"]
    lies: Bool[np.ndarray, " examples"]  # where the label is not the target's
    covers: Int[np.ndarray, " examples"]  # how many distinct unacceptable rivals each example contradicts
    acceptable: Bool[np.ndarray, " hypotheses"]  # the rows that count as a success
    target: int
    source: int  # the row whose labels are sent: the target, unless the lesson lies
    lower_bound: int  # no lesson that meets the same counts is shorter
    failure_bound: float  # the chance of failure is at most this; 0 without noise
    method: str = field(metadata={"static": True})

    def __len__(self) -> int:
        return len(self.points)

    @property
    def optimal(self) -> bool:
        """Whether the lesson is proven to be a shortest one."""
        return bool(len(self) == self.lower_bound)

    def to_frame(self) -> "pd.DataFrame":
        """A row per example, with columns `point`, `label`, `lie` and `covers`."""
        import pandas as pd

        return pd.DataFrame({"point": self.points, "label": self.labels, "lie": self.lies, "covers": self.covers})

    def __repr__(self) -> str:
        facts = [f"{len(self)} example{'' if len(self) == 1 else 's'} for target {self.target}", self.method]
        facts.append("optimal" if self.optimal else f"not proven optimal, lower bound {self.lower_bound}")
        if self.source != self.target:
            facts.append(f"labels of row {self.source}")
        if self.failure_bound:
            facts.append(f"failure at most {self.failure_bound:.3g}")
        points, labels = (
            ", ".join([*map(str, values[:_SHOWN]), *["..."] * (len(self) > _SHOWN)])
            for values in (self.points, self.labels)
        )
        return f"Lesson({', '.join(facts)}: points=[{points}], labels=[{labels}])"
