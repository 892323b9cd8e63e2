"""Baselines that query at random and weight each seen loss by 1/q."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax._checks import Scalar
from jaxminimax._pytrees import Result
from jaxminimax.advisers.leaders import Tally, round_size
from jaxminimax.baselines.hedge import variation
from jaxminimax.engine.protocol import Decision, importance
from jaxminimax.engine.stepwise import Move, Round, Stepwise
from jaxminimax.game import rules
from jaxminimax.game.rules import Game
from jaxminimax.kernels import coins
from jaxminimax.kernels.blocks import matmul
from jaxminimax.kernels.reductions import Estimate, certain, safe_sqrt


class Sampled(Result):
    """The weighted losses, the count of labels, the key of the queries, and the game's `variation`."""

    tally: Tally
    labels: Int[Array, ""]
    key: PRNGKeyArray
    variation: Float[Array, ""]


class Sampling(Stepwise):
    """Keeps the weighted losses, and draws a word a round for the query's coin."""

    _under_delay: ClassVar[str] = "refuses"

    def _start(self, game: Game, key: PRNGKeyArray | None) -> Sampled:
        key = coins.stream(checks.need_key(key, "querying at random"), "queries")
        return Sampled(Tally.opening(game), jnp.int32(0), key, variation(game))

    def _draw(self, memory: Sampled, block: Round, game: Game) -> Any:
        return coins.words(memory.key, block.index)[:, 0]

    def _learn(self, memory: Sampled, now: Round, move: Move, outcome: Array, game: Game) -> Sampled:
        weight, charges = importance(move.decision), game.loss.charges(now.column, game.loss.within(outcome))
        tally = memory.tally.after(weight * charges, weight * round_size(game.loss, charges))
        return Sampled(tally, memory.labels + move.decision.queried.astype(jnp.int32), memory.key, memory.variation)


@dataclass(frozen=True, eq=False, repr=False)
class LabelEfficientHedge(Sampling):
    """Hedge at the rate √(8q ln N / T), querying each round with one chance q.

    Its bound is cost · qT + √(T ln N / 2q), plus what running out of budget can add.

    Args:
        cost: the price of a label. q minimises the bound.
        budget: the most labels that any run may buy. q then leaves a margin, so that they seldom run out.

    Example:
        >>> experts, key = np.random.default_rng(0).random((3, 100)), jax.random.key(0)
        >>> int(jm.play(jm.baselines.LabelEfficientHedge(budget=20), experts, np.ones(100), key=key).labels) <= 20
        True
    """

    cost: Scalar | None = None
    _: KW_ONLY
    budget: int | None = None

    def __post_init__(self) -> None:
        if self.cost is None and self.budget is None:
            raise ValueError("cost and budget are both missing: give one or both, such as cost=0.1.")
        self._set(
            cost=None if self.cost is None else checks.as_nonnegative("cost", self.cost),
            budget=None if self.budget is None else checks.as_count("budget", self.budget, minimum=0),
        )

    def _chance(self, game: Game, squares: Array) -> Float[Array, ""]:
        rounds, cost = rules.horizon(game), jnp.maximum(jnp.asarray(self.label_cost, game.dtype), 1e-9)
        chance = jnp.minimum(math.cbrt(math.log(game.count) / 8) / jnp.cbrt(cost**2 * rounds * (rounds / squares)), 1)
        if self.budget is None:
            return chance
        budget = jnp.asarray(self.budget * 1.0, game.dtype)
        # Of these expected counts of labels, take the one with the least bound.
        chances = jnp.minimum(budget / rounds * jnp.linspace(0.3, 1, 15, dtype=game.dtype), chance)
        best = chances[jnp.argmin(self._total(game, squares, chances, budget))]
        return jnp.where(budget >= rounds, chance, best)

    def _total(self, game: Game, squares: Array, chance: Array, budget: Array | None) -> Array:
        """The bound at a chance q. No regret exceeds Σ range ≤ √(T · Σ range²), which prices a budget that runs out."""
        rounds = rules.horizon(game)
        ceiling = safe_sqrt(rounds * squares)
        regret = jnp.where(
            chance > 0, safe_sqrt(squares * math.log(game.count) / (2 * jnp.maximum(chance, 1e-30))), ceiling
        )
        total = jnp.asarray(self.label_cost, game.dtype) * chance * rounds + (regret if game.count > 1 else 0)
        if budget is None:
            return total
        # Chernoff's bound on the chance of more than `budget` queries.
        mean = jnp.clip(chance * rounds, 1e-30, budget + 1)
        overrun = jnp.exp(budget + 1 - mean + (budget + 1) * jnp.log(mean / (budget + 1)))
        return total + jnp.where((budget >= rounds) | (chance == 0), 0, overrun * ceiling)

    def _draw(self, memory: Sampled, block: Round, game: Game) -> tuple[Array, Array]:
        words = super()._draw(memory, block, game)
        return words, jnp.broadcast_to(self._chance(game, _usable(memory.variation)), words.shape)

    def _move(self, memory: Sampled, now: Round, game: Game) -> tuple[Sampled, Move]:
        word, chance = now.drawn
        rate = safe_sqrt(8 * chance * math.log(game.count) / _usable(memory.variation))
        prediction = game.loss.mix(now.column, memory.tally.weights(rate))
        if self.budget is not None:
            chance = jnp.where(memory.labels.astype(game.dtype) < jnp.asarray(self.budget * 1.0, game.dtype), chance, 0)
        return memory, Move(Decision(prediction, chance, coins.succeeds(word, chance)))

    def _bound(self, game: Game, key: PRNGKeyArray | None, playouts: int | None) -> Estimate:
        squares = variation(game)
        budget = None if self.budget is None else jnp.asarray(self.budget * 1.0, game.dtype)
        total = self._total(game, _usable(squares), self._chance(game, _usable(squares)), budget)
        return certain(jnp.where(jnp.isinf(squares), jnp.inf, total))

    def _pads(self) -> bool:
        return True


def _usable(squares: Array) -> Array:
    """A variation that can be divided by. It is 0 if all experts agree, and infinite for log loss with a zero."""
    return jnp.clip(squares, 1e-20, 1e20)


@dataclass(frozen=True, eq=False, repr=False)
class ModelPicker(Sampling):
    """Exponential weights at the rate η = √(ln N / 2t), querying where they disagree (Karimi et al., 2021).

    It has no bound on regret plus label costs, and its tuning supposes losses in [0, 1].

    Args:
        beta: the chance of a query is max(beta · the weighted variance of the losses, η), and 0 if all experts agree.
        follow_leader: predict the leaders' mean in place of the weighted mean.

    Example:
        >>> record = jm.play(jm.baselines.ModelPicker(), [[0, 1], [1, 1]], [1, 1], key=jax.random.key(0))
        >>> (record.query_probabilities > 0).tolist()
        [True, False]
    """

    beta: Scalar = 1.0
    follow_leader: bool = False

    def __post_init__(self) -> None:
        self._set(
            beta=checks.as_nonnegative("beta", self.beta),
            follow_leader=checks.as_flag("follow_leader", self.follow_leader),
        )

    def _move(self, memory: Sampled, now: Round, game: Game) -> tuple[Sampled, Move]:
        rate = jnp.sqrt(math.log(game.count) / (2 * (now.index + 1).astype(game.dtype)))
        weights, losses = memory.tally.weights(rate), game.loss.branches(now.column).astype(game.dtype)
        shares = weights / weights.sum()
        variance = matmul((losses - matmul(losses, shares)[:, None]) ** 2, shares).max()
        wanted = jnp.minimum(jnp.maximum(jnp.asarray(self.beta, game.dtype) * variance, rate), 1)
        chance = jnp.where((now.column == now.column[:1]).all(), 0, wanted)
        prediction = game.loss.mix(now.column, memory.tally.leaders() if self.follow_leader else weights)
        return memory, Move(Decision(prediction, chance, coins.succeeds(now.drawn, chance)))

    def _pads(self) -> bool:
        return True
