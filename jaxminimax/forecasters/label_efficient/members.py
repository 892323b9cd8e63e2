"""The bound and the schedule against a class. A playout's total is h of its weights, as if there were one expert."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxminimax.classes.oracle import Draws, Rounds
from jaxminimax.forecasters.label_efficient.binary import Gains, Signs
from jaxminimax.forecasters.label_efficient.playouts import Facts, inverse, weights
from jaxminimax.kernels import tracing
from jaxminimax.kernels.sweeps import Totals
from jaxminimax.losses.loss import Number
from jaxminimax.values.playouts import Independent
from jaxminimax.values.totals import centred_bests, class_signs, in_batches

Chances = Float[Array, " rounds"]

_SLOPE_PLAYOUTS = 64
_STEP = 2.0**-4


def queried(key: PRNGKeyArray, chances: Chances, count: int) -> Draws:
    """Playouts in which round u weighs ±1/q̄_u with chance q̄_u/2 each, and 0 otherwise."""
    return Draws(lambda rounds: weights(key, rounds, chances[rounds], count), count)


class Members(Signs):
    """The binary game against a class. It plans, and `Buying` plays."""

    def totals(self, chances: Chances, key: PRNGKeyArray, count: int) -> Totals:
        def batch_of(batch: Array, size: int) -> Array:
            draws = queried(jax.random.fold_in(key, batch), chances, size)
            return centred_bests(self.game.experts, draws, draws)

        return in_batches(self.game.experts, count, batch_of)[None]

    def facts(self, columns: Array) -> Facts:
        # Only a short game, taken whole, asks for these. A round's move is then a unit vector of weights.
        return Gains(jnp.eye(len(columns), dtype=columns.dtype), *super().facts(columns)[1:])

    def best(self, totals: Float[Array, "playouts rounds"]) -> Float[Array, " playouts"]:
        return self.game.experts._bests(Draws(lambda rounds: totals.T[rounds], len(totals)))

    def rough_regret(self, scales: Float[Array, " rounds"], key: PRNGKeyArray | None) -> Number:
        """E h of fair signs times these scales, from a few playouts."""
        experts = self.game.experts
        playouts = Independent(experts._position_playouts // 16)

        def batch_of(batch: Array, size: int) -> Array:
            def at(rounds: Rounds) -> Array:
                return scales[rounds, None] * class_signs(playouts, key, batch, size, rounds, scales.dtype)

            return centred_bests(experts, Draws(at, size), Draws(at, size))

        return in_batches(experts, playouts.count, batch_of).mean()

    def slopes(self, chances: Chances, key: PRNGKeyArray) -> Float[Array, " rounds"]:
        """The gradient of E h in the chances, with each round's own weight averaged exactly. It costs a game."""
        experts, factors = self.game.experts, jnp.array([1 + _STEP, 1 - _STEP], chances.dtype)

        def along(key: PRNGKeyArray) -> Array:
            future, rounds = queried(key, chances, 1), jnp.arange(len(chances), dtype=jnp.int32)

            def step(walk: Array, now: tuple[Array, ...]) -> tuple[Array, Number]:
                index, drawn, chance = now
                reach = inverse(chance * factors)
                jumps = jnp.concatenate([reach, -reach, jnp.zeros_like(reach[:1])])
                walk, heights = experts._probe(walk, index, drawn, jumps, future)
                # The round adds q/2 · (h(1/q) + h(−1/q) − 2 h(0)), of which this is a central difference in q.
                above, below = factors / 2 * (heights[:2, 0] + heights[2:4, 0] - 2 * heights[4, 0])
                return experts._settle(walk, index, drawn[0]), (above - below) / (2 * _STEP)

            return tracing.scan(step, experts._open(future), (rounds, future.at(rounds), chances))[1]

        return jax.vmap(along)(jax.random.split(key, min(_SLOPE_PLAYOUTS, experts._game_playouts))).mean(axis=0)
