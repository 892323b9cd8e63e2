"""The built-in example."""

import numpy as np
import pandas as pd

from jaxminimax.tables.table import Table, row_numbers

FAMILIES, FAMILY_SIZE, ROUNDS = 5, 8, 2000


def example(seed: int = 0) -> Table:
    """Forty made-up classifiers on 2,000 rounds, right about 65% to 90% of the time.

    Their errors go together, as real models' do: a hard round is hard for all, and more so within a family.

    Args:
        seed: chooses the table. A seed gives the same one in every release.

    Returns:
        A `Table` with (40, 2000) votes and all the outcomes.

    Example:
        >>> jm.tables.example()
        Table(40 experts, 2,000 rounds, 2,000 outcomes)
    """
    # RandomState's stream is frozen, so that a new NumPy does not change the example.
    random = np.random.RandomState(seed)
    count = FAMILIES * FAMILY_SIZE
    outcomes = random.randint(2, size=ROUNDS).astype(float)
    skill = random.permutation(np.linspace(0.4, 1.3, count))
    shared = random.standard_normal(ROUNDS)
    family = np.repeat(random.standard_normal((FAMILIES, ROUNDS)), FAMILY_SIZE, axis=0)
    own = random.standard_normal((count, ROUNDS))
    noise = np.sqrt(0.5) * shared + 0.5 * family + 0.5 * own  # of variance 1
    return Table(
        experts=np.where(noise < skill[:, None], outcomes, 1 - outcomes),
        outcomes=outcomes,
        names=tuple(f"model_{'abcde'[k // FAMILY_SIZE]}{k % FAMILY_SIZE + 1}" for k in range(count)),
        ids=row_numbers(ROUNDS),
        details=pd.DataFrame(index=range(ROUNDS)),
        outcome="outcome",
        classes={"0": 0, "1": 1},
        notes=(f"This is the built-in example: {count} synthetic classifiers on {ROUNDS:,} rounds.",),
    )
