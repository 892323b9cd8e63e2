"""Rules that turn regrets into weights. `Mixture` is built from them, and so are the baselines of the same names."""

import math
from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxminimax._pytrees import Result
from jaxminimax.advisers import votes
from jaxminimax.advisers.protocol import Advice, Adviser, Label, Row
from jaxminimax.game.rules import Game
from jaxminimax.kernels.reductions import safe_sqrt
from jaxminimax.losses.loss import Number, PerExpert

Awake = Bool[Array, " experts"]

# The rates at which exponential weights run side by side, per typical regret.
RATES = tuple(2.0**power for power in range(-10, 4))


def ratio(value: Array, unit: Array) -> Array:
    """value / unit, and 0 where there is no unit yet."""
    known = unit > 1e-30
    return jnp.where(known, value / jnp.where(known, unit, 1), 0)


class Polynomial(Result):
    """MLpol's sums of regrets and of their squares, in units of the largest regret so far, so that none overflows."""

    sums: PerExpert
    squares: PerExpert
    unit: Number

    @classmethod
    def opening(cls, count: int, dtype: jnp.dtype) -> Self:
        """The sums before the first round."""
        zeros = jnp.zeros(count, dtype)
        return cls(zeros, zeros, zeros[0])

    def weights(self, awake: Awake) -> PerExpert:
        """(Σρ)₊ / (Σρ² + the largest ρ²), among those awake."""
        return votes.shares(jnp.maximum(self.sums, 0) / (self.squares + 1), awake)

    def after(self, regrets: PerExpert) -> "Polynomial":
        """The sums after one more round."""
        unit = jnp.maximum(self.unit, jnp.abs(regrets).max())
        kept, new = ratio(self.unit, unit), ratio(regrets, unit)
        return Polynomial(kept * self.sums + new, kept**2 * self.squares + new**2, unit)


class Bernstein(Result):
    """BOA's corrected regrets, with the root of each expert's summed squares, and its largest regret."""

    sums: PerExpert
    norms: PerExpert
    largest: PerExpert

    @classmethod
    def opening(cls, count: int, dtype: jnp.dtype) -> Self:
        """The sums before the first round. An expert with no record has a huge rate, and so is tried at once."""
        least = jnp.full(count, 2.0**-40, dtype)
        return cls(jnp.zeros(count, dtype), least, least)

    def _limits_and_rates(self) -> tuple[PerExpert, PerExpert]:
        limits = jnp.exp2(jnp.ceil(jnp.log2(lax.stop_gradient(self.largest))))
        return limits, jnp.minimum(1 / limits, math.sqrt(math.log(max(len(limits), 2))) / self.norms)

    def weights(self, awake: Awake) -> PerExpert:
        """η · exp(η · the corrected regret), among those awake, where each expert has its own rate η."""
        rates = self._limits_and_rates()[1]
        return jax.nn.softmax(jnp.log(rates) + rates * self.sums, where=awake)

    def after(self, regrets: PerExpert) -> "Bernstein":
        """The sums after one more round."""
        seen = Bernstein(self.sums, jnp.hypot(self.norms, regrets), jnp.maximum(self.largest, jnp.abs(regrets)))
        limits, rates = seen._limits_and_rates()
        corrected = regrets * (1 - rates * regrets) + jnp.where(rates * regrets > 0.5, limits, 0)
        return Bernstein(self.sums + corrected / 2, seen.norms, seen.largest)


class Exponential(Result):
    """Exponential weights at several rates side by side, and how far each one's loss is behind the best's."""

    logs: Float[Array, "rates experts"]
    behind: Float[Array, " rates"]

    @classmethod
    def opening(cls, rates: int, count: int, dtype: jnp.dtype) -> Self:
        """Even weights at every rate."""
        return cls(jnp.zeros((rates, count), dtype), jnp.zeros(rates, dtype))

    def weights(self, awake: Awake) -> Float[Array, "rates experts"]:
        """The weights at each rate, among those awake."""
        return jax.nn.softmax(self.logs, where=awake[None])

    def leader(self) -> Array:
        """The rate with the least loss, or the first of those that tie."""
        return self.behind.argmin()

    def after(
        self, steps: Float[Array, "rates experts"], charges: Float[Array, " rates"], share: Number
    ) -> "Exponential":
        """The weights times exp(steps), of which a `share` is then spread evenly."""
        logs, behind = self.logs + steps, self.behind + (charges - charges.min())
        logs = logs - lax.stop_gradient(logs.max(axis=1, keepdims=True))
        weights = jnp.exp(logs)
        mixed = (1 - share) * weights + share * weights.mean(axis=1, keepdims=True)
        logs = jnp.where(share > 0, jnp.log(jnp.maximum(mixed, 1e-18)), logs)
        return Exponential(logs, behind - behind.min())


@dataclass(frozen=True, eq=False, repr=False)
class OnTangent(Adviser):
    """A rule that weighs the experts by its regrets to them, under the loss's tangent at its own prediction."""

    rule: type[Polynomial | Bernstein]

    def start(self, game: Game) -> Polynomial | Bernstein:
        return self.rule.opening(game.count, game.dtype)

    def predict(self, state: Polynomial | Bernstein, row: Row) -> Advice:
        return Advice(row.loss.mix(row.predictions, state.weights(votes.present(row))))

    def learn(self, state: Polynomial | Bernstein, row: Row, label: Label) -> Polynomial | Bernstein:
        outcome = label.outcome.astype(label.weight.dtype)
        return state.after(votes.linear_regrets(row, label.advice.predictions, outcome))

    def _pads(self) -> bool:
        return True


def running_size(size: Number, count: Number, new: Number) -> Number:
    """The root mean square of `count` numbers, from that of all but the new one."""
    unit = lax.stop_gradient(jnp.maximum(size, new))
    return unit * safe_sqrt(((count - 1) * ratio(size, unit) ** 2 + ratio(new, unit) ** 2) / count)
