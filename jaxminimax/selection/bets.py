"""Draw rows, and bet that the leader beats each rival. Against the best model these bets are at best fair.

Draw row i, with weight s, from rows of total weight m on which the two models differ. With any guessed margins g,

    X = (the margin so far) + Σ g + (margin on row i − g_i) · m / s_i

has the leader's true total margin as its mean, or less if rows that cannot be drawn are guessed at their worst.
A wealth is multiplied by 1 + λX. Good guesses make X steady, and so allow a large λ.
"""

import functools
import re
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxminimax.selection.fit import Margins, compare, fit
from jaxminimax.selection.pool import HIGHEST, Models, Pool, Rows

RowMask = Bool[Array, " rows"]
ModelMask = Bool[Array, " models"]
PerModel = Float[np.ndarray, " models"]
TINY = 1e-20
_dot = functools.partial(jnp.matmul, precision=HIGHEST)
# The share of certifying draws that goes to checking who leads.
_LEADER_CHECK = 0.3
_REBALANCINGS, _NEWTON_STEPS = 6, 3
# The share of a wealth that one row may lose as the stakes are planned, and at the very most as a batch goes on.
_PLANNED_LOSS, _MOST_LOSS = 0.8, 0.95


def _mean_if_positive(lead: Array, spread: Array) -> Array:
    """Give the mean of a normal lead, given that it is positive: otherwise the rival should not be dropped anyway."""
    deviation = jnp.sqrt(spread + TINY)
    score = jnp.maximum(lead / deviation, -2)
    return deviation * (score + norm.pdf(score) / norm.cdf(score))


def _doubt(margins: Margins, lead: Models, rivals: ModelMask) -> Models:
    """Share out among the rivals the chance that the leader is not the best."""
    return jax.nn.softmax(-jnp.minimum(lead**2 / (2 * margins.spread + TINY), 1e6), where=rivals)


def _normalised(weights: Rows) -> Rows:
    """Scale weights to sum to about 1, with none so small that dividing by it overflows."""
    weights = weights / (weights.sum() + TINY)
    return jnp.where(weights > 1e-12, weights, 0)


@jax.jit
def naming_weights(margins: Margins, free: RowMask, lead: Models, rivals: ModelMask) -> Rows:
    """Weigh the rows for naming the best: first those that tell the leader from its likeliest rivals."""
    # Rows on which the fit is sure get their share too: naming rests on the fit, and only labels can correct it.
    total = _dot(margins.risk, free.astype(jnp.float32))
    shares = _doubt(margins, lead, rivals & (total > 0)) / (total + TINY)
    return jnp.where(free, _normalised(jnp.where(free, _dot(shares, margins.risk), 0) ** 2) + 1e-12, 0)


@jax.jit
def certifying_weights(
    margins: Margins, free: RowMask, lead: Models, rivals: ModelMask, needed: Models
) -> tuple[Rows, Float[Array, ""]]:
    """Weigh the rows for certifying, and estimate how many labels that will take.

    Rival f's log wealth grows by about lead² / (2 Σ variance / weight) a label, and must rise by `needed`. The
    weights that finish the slowest rival soonest are √(Σ_f share_f · variance), for shares found by raising those of
    the slow rivals again and again.
    """
    touched = jnp.sign(margins.variance)
    total, deviation = (_dot(part, free.astype(jnp.float32)) for part in (margins.variance, jnp.sqrt(margins.variance)))
    rivals &= total > 0
    # Skipped rows count at their worst, which uses up some of the lead.
    usable = lead - _dot(margins.rise, 1 - free.astype(jnp.float32))
    # Rows count in proportion to what they can tell, so that many near agreements are not a long supply.
    supply = deviation**2 / (total + TINY)

    def weigh(shares: Array) -> Array:
        return _normalised(jnp.where(free, jnp.sqrt(_dot(shares, margins.variance)), 0))

    def waits(weights: Array, lead: Array) -> Array:
        endless = (
            2 * needed / (lead**2 + TINY) * _dot(margins.variance, jnp.where(free, 1 / jnp.maximum(weights, 1e-12), 0))
        )
        # Rows are not put back, so a rival is settled by the time that its rows run out.
        exhausted = supply / (_dot(touched, weights) + TINY)
        return jnp.where(rivals, 1 / (1 / (endless + TINY) + 1 / (exhausted + TINY)), 0)

    hoped = _mean_if_positive(usable, margins.spread)
    unit = jnp.where(rivals, 1 / (deviation**2 + TINY), 0)

    def rebalance(_: int, shares: Array) -> Array:
        wait = waits(weigh(shares * unit), hoped)
        shares = shares * (wait / (wait.max() + TINY)) ** 1.5
        return shares / (shares.sum() + TINY)

    shares = jax.lax.fori_loop(0, _REBALANCINGS, rebalance, rivals.astype(jnp.float32))
    weights = weigh(((1 - _LEADER_CHECK) * shares + _LEADER_CHECK * _doubt(margins, lead, rivals)) * unit)
    return weights, waits(weights, jnp.maximum(usable, hoped / 2)).max()


@jax.jit
def priorities(key: PRNGKeyArray, start: int, answered: int, weights: Rows) -> Rows:
    """Add Gumbel noise, so that sorting draws rows in proportion to their weights and without replacement.

    The noise is fresh for each batch, and for a search that starts again from more answers.
    """
    key = jax.random.fold_in(jax.random.fold_in(key, start), answered)
    return jnp.log(weights) + jax.random.gumbel(key, weights.shape, jnp.float32)


class Stakes(NamedTuple):
    """The terms of a batch's bets against each rival, fixed before it is drawn."""

    guess: Float[Array, "models rows"]
    """How far above its worst case each row's margin is guessed to be. It is 0 where no bet can be made."""
    stake: Models
    """λ·m."""
    steepest: Models
    """The largest guess / weight."""
    later_guess: Models
    later_weight: Models
    """Sums over the rows that are left after the batch."""


@jax.jit
def plan_stakes(margins: Margins, weights: Rows, lead: Models, rivals: ModelMask, later: RowMask) -> Stakes:
    """Plan the bets against each rival. `later` only splits the sums, which spares them cancellation."""
    inverse = jnp.where(weights > 0, 1 / weights, 0)

    def against(margin: Margins, lead: Array) -> Stakes:
        guess, stake = _kelly(margin, weights, inverse, lead)
        later_weight = jnp.where(later & (margin.variance > 0), weights, 0).sum()
        return Stakes(guess, stake, (guess * inverse).max(), jnp.where(later, guess, 0).sum(), later_weight)

    def no_bet(margin: Margins, lead: Array) -> Stakes:
        return Stakes(jnp.zeros_like(weights), *4 * [jnp.zeros_like(lead)])

    return jax.lax.map(lambda model: jax.lax.cond(model[0], against, no_bet, *model[1:]), (rivals, margins, lead))


def _kelly(margin: Margins, weights: Rows, inverse: Rows, lead: Array) -> tuple[Rows, Float[Array, ""]]:
    """Find the guesses and the stake under which one wealth grows fastest, if the fit is right.

    The best guesses are the fit's own, lowered until they leave the leader no lead, and lowered most where a row's
    margin is uncertain and its weight is small.
    """
    live = (weights > 0) & (margin.variance > 0) & (margin.rise > 0)
    rise = jnp.where(live, margin.rise, 0)
    # Treat a margin as its worst case, or with some chance `span` more, matching the fit's mean and variance.
    span = jnp.where(live, rise + margin.variance / rise, 1)
    chance = rise / span

    def guesses(stake: Array) -> tuple[Rows, Rows]:
        """Find the guesses that give 1 / (1 + λX) a mean of 1 on every row, and how fast they fall with the stake."""
        odds = jnp.minimum(stake * span * inverse, 1e12)
        root = jnp.sqrt((1 - odds) ** 2 + 4 * odds * (1 - chance) + 1e-12)
        lowered = 2 * chance / (1 + odds + root)
        return span * lowered, span**2 * inverse * lowered * (1 - lowered) / root

    # Rows that cannot be drawn already count at their worst, and have used up that much of the lead.
    hoped = _mean_if_positive(lead - (margin.rise - rise).sum(), margin.spread)
    target = jnp.maximum(rise.sum() - hoped, 0.1 * rise.sum())

    def newton(_: int, stake: Array) -> Array:
        guess, slope = (part.sum() for part in guesses(stake))
        # Newton's step for 1 / Σ guess, which is nearly linear in the stake.
        return jnp.maximum(stake + (guess / (target + TINY) - 1) * guess / (slope + TINY), stake / 4)

    # Start from the stake that would suit weights in proportion to this rival's standard deviations.
    deviation = jnp.where(live, jnp.sqrt(margin.variance), 0).sum()
    start = hoped * jnp.where(live, weights, 0).sum() / (deviation**2 + TINY)
    stake = jax.lax.fori_loop(0, _NEWTON_STEPS, newton, start)
    # Rounding can spoil a stake between models that all but agree. No bet is always sound.
    stake = jnp.where(stake < 1e12, stake, 0)
    return jnp.minimum(guesses(stake)[0], _PLANNED_LOSS * weights / (stake + TINY)), stake


class Wealth:
    """The evidence against each model, as logarithms.

    `against[f]` bets that whoever leads beats f. With a tolerance, `within[g, f]` also bets that g is not that far
    behind f. Its row for the leader is paid a deposit before each bet, and the deposits sum to at most 1.
    """

    def __init__(self, pool: Pool, confidence: float, tolerant: bool) -> None:
        models = len(pool.table)
        self.bar = np.log((1 + tolerant) / (1 - confidence))
        self.against, self.dropped = np.zeros(models), np.zeros(models, bool)
        self.within, self.close = np.full((models, models), -np.inf), np.zeros((models, models), bool)
        self.disputed, self.turns = int(pool.disputed.sum()), 0

    def needed(self, leader: int) -> PerModel:
        """Measure how much further each rival's log wealth must rise."""
        return self.bar - np.maximum(self.against, self.within[leader])

    def grow(self, leader: int, factor: np.ndarray, tolerant_factor: np.ndarray | None = None) -> None:
        """Settle one row."""
        self.against += np.log(factor)
        self.dropped |= self.against >= self.bar
        if tolerant_factor is not None:
            deposit = np.log1p(1 / (self.turns + 1)) / np.log1p(self.disputed)
            self.within[leader] = np.logaddexp(self.within[leader], np.log(deposit)) + np.log(tolerant_factor)
            self.close[leader] |= self.within[leader] >= self.bar
        self.turns += 1


class Standing(NamedTuple):
    """The leader and its rivals after the labels and bets so far. A lead is its total less a model's."""

    leader: int
    weights: PerModel
    expected: PerModel
    """Each model's total score, with the fit's guess for the unlabelled rows."""
    worst_lead: PerModel
    """The lead if every unlabelled row goes the rival's way."""
    candidates: Bool[np.ndarray, " models"]
    unsettled: Bool[np.ndarray, " models"]
    margins: Margins

    @property
    def lead(self) -> PerModel:
        """The lead that the fit expects."""
        return self.expected[self.leader] - self.expected


def standing(pool: Pool, labels: np.ndarray, wealth: Wealth, tolerance_rows: float, last: Standing | None) -> Standing:
    """Refit, from where the `last` batch was drawn. `labels` is NaN where unknown, and `tolerance_rows` is in rows."""
    models, rows = pool.table.shape[:2]
    known = ~np.isnan(labels)
    totals = pool.scores_on(np.flatnonzero(known), labels[known]).sum(axis=1)
    start = np.full(models, 2 / (models * pool.sharpness), np.float32) if last is None else last.weights
    fitted = fit(pool.scores, pool.sharpness, known, totals.astype(np.float32), start)
    expected = totals + np.asarray(fitted.expected)

    # A full count overrules the bets, which may have been unlucky.
    counted = bool(known[pool.disputed].all())
    candidates = np.ones(models, bool) if counted or last is None else last.candidates & ~wealth.dropped
    leader = int(np.where(candidates, totals if counted else expected, -np.inf).argmax())
    compared = compare(pool.scores, fitted, known, leader)
    worst_lead = totals[leader] - totals - np.asarray(compared.total_risk)
    # Scores are held in float32, so totals this close are a tie.
    rounding = min(1e-7 * rows, 0.1)
    candidates = candidates & (worst_lead <= rounding)
    unsettled = candidates & (worst_lead + tolerance_rows < -rounding) & ~wealth.close[leader]
    return Standing(leader, np.asarray(fitted.weights), expected, worst_lead, candidates, unsettled, compared)


class Bets:
    """One batch's bets against every rival, to be settled in the order drawn."""

    def __init__(
        self, now: Standing, weights: np.ndarray, rows: Int[np.ndarray, " batch"], handicap: float = 0
    ) -> None:
        later = np.ones(len(weights), bool)
        later[rows] = False
        fixed = plan_stakes(now.margins, weights, (now.lead + handicap).astype(np.float32), now.candidates, later)
        per_row = now.margins.risk, fixed.guess, now.margins.variance, weights
        self.risk, self.guess, variance, self.weight = (np.asarray(part).T[rows].astype(float) for part in per_row)
        self.stake, self.steepest, later_guess, later_weight = (np.asarray(part, float) for part in fixed[1:])
        self.differ = variance > 0
        self.guess_left = later_guess + self.guess[::-1].cumsum(axis=0)[::-1]
        self.weight_left = later_weight + (self.differ * self.weight[:, None])[::-1].cumsum(axis=0)[::-1]
        self.worst_lead = now.worst_lead + handicap

    def settle(self, turn: int, observed: PerModel | None) -> PerModel:
        """Give the factor by which each wealth grows. A skip, given as None, counts as the rival's best case."""
        rise = 0.0 if observed is None else np.maximum(observed + self.risk[turn], 0)
        left = np.where(self.differ[turn], self.weight_left[turn], 1)
        centre = self.worst_lead + self.guess_left[turn]
        payoff = centre + (rise - self.guess[turn]) * left / self.weight[turn]
        most_lost = left * self.steepest - centre
        stake = np.minimum(self.stake / left, _MOST_LOSS / np.maximum(most_lost, TINY))
        self.worst_lead = self.worst_lead + rise
        return np.where(self.differ[turn], 1 + stake * payoff, 1)


class Draw(NamedTuple):
    """A batch's name: its kind of weights, the counts of answers before the first batch and before it, and its size."""

    naming: bool
    start: int
    answered: int
    size: int
    estimating: int | None = None
    """If it also serves to estimate accuracies, the search's budget, or 0 for none."""

    def __str__(self) -> str:
        suffix = "" if self.estimating is None else f"e{self.estimating}"
        return f"{'s' if self.naming else 'w'}{self.start}n{self.answered}k{self.size}{suffix}"

    @classmethod
    def parse(cls, name: str) -> "Draw | None":
        parts = re.fullmatch(r"([sw])([0-9]{1,9})n([0-9]{1,9})k([1-9][0-9]{0,8})(?:e([0-9]{1,99}))?", name)
        return parts and cls(parts[1] == "s", *(int(part) for part in parts.groups()[1:] if part))


class Batch:
    """Rows in the order drawn. Answers may come in any order, and wait for their turn to be settled.

    The bets are fixed at the draw, so nothing that the user does on seeing the rows can change them.
    """

    def __init__(
        self, key: PRNGKeyArray, draw: Draw, weights: np.ndarray, now: Standing, tolerance_rows: float
    ) -> None:
        order = np.argsort(-np.asarray(priorities(key, draw.start, draw.answered, weights)), kind="stable")
        self.draw, self.leader = draw, now.leader
        self.rows = order[: min(draw.size, np.count_nonzero(weights))]
        self.waiting = dict.fromkeys(self.rows.tolist())
        self._bets = [Bets(now, weights, self.rows, handicap) for handicap in sorted({0, tolerance_rows})]
        self._answers: dict[int, float] = {}
        self._turn = 0

    def answer(self, row: int, label: float, pool: Pool, wealth: Wealth) -> None:
        """Take the answer for a pending row, and settle every bet whose turn has come."""
        del self.waiting[row]
        self._answers[row] = label
        while self._turn < len(self.rows) and (due := int(self.rows[self._turn])) in self._answers:
            margins = None
            if not np.isnan(self._answers[due]):
                scores = pool.scores_on(np.array([due]), np.array([self._answers[due]]))[:, 0]
                margins = scores[self.leader] - scores
            if pool.disputed[due]:  # the deposits are shared among those rows alone
                wealth.grow(self.leader, *(bets.settle(self._turn, margins) for bets in self._bets))
            self._turn += 1
