"""The built-in examples: classifiers, and a forecast hub."""

from dataclasses import replace
from statistics import NormalDist

import numpy as np
import pandas as pd

from jaxminimax.tables.reader import read_plain
from jaxminimax.tables.sheet import row_numbers
from jaxminimax.tables.table import Table

FAMILIES, FAMILY_SIZE, ROUNDS = 5, 8, 2000
WEEKS, HORIZONS, LEVELS = 30, 3, (0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975)
PLACES = {"Alder": 900, "Birch": 400, "Cedar": 250, "Hazel": 120, "Maple": 60, "Rowan": 30}  # and their usual visits
# In logarithms: each model's bias, its error, and the error that it admits to. Then the week in which it joins.
MODELS = {
    "careful": (0, 0.08, 0.12, 0),
    "gloomy": (0.3, 0.12, 0.15, 0),
    "overconfident": (0.1, 0.25, 0.05, 0),
    "vague": (0, 0.3, 0.6, 0),
    "latecomer": (0, 0.05, 0.1, 12),
}


def example(seed: int = 0, *, hub: bool = False) -> Table:
    """Forty made-up classifiers on 2,000 rounds, right about 65% to 90% of the time.

    Their errors go together, as real models' do: a hard round is hard for all, and more so within a family.

    Args:
        seed: chooses the table. A seed gives the same one in every release.
        hub: make a forecast hub instead: five models' quantiles for six places, 30 weeks and three horizons.
            The last three weeks have no outcomes yet.

    Returns:
        A `Table` with (40, 2000) votes and all the outcomes, or with (5, 540, 7) quantiles.

    Example:
        >>> jm.tables.example()
        Table(40 experts, 2,000 rounds, 2,000 outcomes)
    """
    # RandomState's stream is frozen, so that a new NumPy does not change the example.
    random = np.random.RandomState(seed)
    if hub:
        return _hub(random)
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


def _hub(random: np.random.RandomState) -> Table:
    """Make a season of weekly visits and each model's forecasts of it, and read them as a hub's stacked table."""
    axes = {"model_id": list(MODELS), "week": range(WEEKS), "location": list(PLACES), "horizon": range(HORIZONS)}
    rows = pd.MultiIndex.from_product(list(axes.values()), names=list(axes)).to_frame(index=False)
    model, week, place, horizon = np.indices([len(axis) for axis in axes.values()]).reshape(len(axes), -1)
    bias, error, admitted, joins = np.array(list(MODELS.values()))[model].T
    peaks, weeks = random.uniform(10, 20, (len(PLACES), 1)), np.arange(WEEKS + HORIZONS)
    expected = np.log(list(PLACES.values()))[:, None] + 1.5 * np.exp(-(((weeks - peaks) / 5) ** 2))
    visits = np.exp(expected + 0.08 * random.standard_normal(expected.shape)).round()
    growth, saturdays = np.sqrt(1 + horizon), np.datetime64("2030-10-05") + weeks * np.timedelta64(7, "D")
    centre = expected[place, week + horizon] + bias + error * growth * random.standard_normal(len(rows))
    rows = rows.drop(columns="week").assign(
        reference_date=saturdays[week].astype(str),
        target_end_date=saturdays[week + horizon].astype(str),
        output_type="quantile",
        oracle_value=np.where(week + horizon < WEEKS - 1, visits[place, week + horizon], np.nan),
    )
    values = {level: np.exp(centre + admitted * growth * NormalDist().inv_cdf(level)).round(1) for level in LEVELS}
    parts = [rows.assign(output_type_id=level, value=value)[week >= joins] for level, value in values.items()]
    note = f"This is the built-in hub: {len(MODELS)} made-up models of weekly visits in {len(PLACES)} places."
    return replace(read_plain(pd.concat(parts, ignore_index=True)), notes=(note,))
