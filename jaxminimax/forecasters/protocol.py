"""The one protocol that serves a live user, `play`, `simulate`, and users' own forecasters."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxminimax._checks import ArrayInput, Scalar, as_experts
from jaxminimax._pytrees import Result, Settings
from jaxminimax.game.estimates import Estimate

DECISION_MEND = "keep the prediction and the query probability in [0, 1], and the latter above 0 on a query"


class Decision(Result):
    """A round's prediction, the chance given the past that its outcome is queried, and how that coin fell."""

    prediction: Any
    query_probability: Any = 1.0
    queried: Any = True


def as_arrays(decision: Decision, dtype: Any, shape: tuple[int, ...] = ()) -> Decision:
    """The decision with arrays of fixed types in place of any Python numbers. Stacked decisions have a `shape`."""
    if not isinstance(decision, Decision):
        raise ValueError(f"decide returned a {type(decision).__name__}: return a jaxminimax.Decision.")
    prediction, chance = jnp.asarray(decision.prediction, dtype), jnp.asarray(decision.query_probability, dtype)
    queried = jnp.asarray(decision.queried, bool)
    if prediction.shape != shape or not {chance.shape, queried.shape} <= {shape, ()}:
        shapes = (prediction.shape, chance.shape, queried.shape)
        raise ValueError(f"a decision's fields have shapes {shapes}: give one number each for a round.")
    # A skip at the default chance of 1 can only be a certain skip.
    chance = jnp.where(~queried & (chance == 1), 0, chance)
    return Decision(prediction, jnp.broadcast_to(chance, shape), jnp.broadcast_to(queried, shape))


def impossible(decisions: Decision) -> Bool[Array, " rounds"]:
    """Where a number is NaN or outside [0, 1], beyond the rounding in a weighted mean, or a query had no chance."""
    chance = decisions.query_probability
    in_range = (jnp.abs(decisions.prediction - 0.5) <= 0.50001) & (jnp.abs(chance - 0.5) <= 0.50001)
    return ~in_range | (decisions.queried & (chance <= 0))


class Forecaster(Settings):
    """An immutable pytree of settings. A subclass writes `start`, `decide` and `update`; the rest is optional.

    Floats and arrays among its attributes are leaves, which `vmap` can sweep. Ints, flags, strings and
    functions are static. The state is any pytree of fixed shape, and should not hold the table.
    """

    def __init_subclass__(cls) -> None:
        # A parent's bound, and its shortcut for whole blocks, know nothing of a subclass's own rule.
        def depth(*names: str) -> int:
            return next(depth for depth, owner in enumerate(cls.__mro__) if vars(owner).keys() & names)

        for hook in ("play_block", "bound", "safe_delay"):
            if depth("decide", "update") < depth(hook):
                setattr(cls, hook, getattr(Forecaster, hook))

    def start(self, experts: ArrayInput, *, key: PRNGKeyArray | None = None) -> Any:
        """The state before the first round of an (N, T) table. Only this call checks the table's values."""
        raise NotImplementedError(f"{type(self).__name__} must define start(experts, *, key=None).")

    def decide(self, experts: ArrayInput, state: Any) -> Decision:
        """The decision for the next round. It is pure: the same state draws the same coin."""
        raise NotImplementedError(f"{type(self).__name__} must define decide(experts, state).")

    def update(self, experts: ArrayInput, state: Any, decision: Decision, outcome: Any = None) -> Any:
        """The state after the round. `outcome` matters only if it was queried, and `play` passes 0 if not."""
        raise NotImplementedError(f"{type(self).__name__} must define update(experts, state, decision, outcome).")

    def play_block(self, experts: Array, state: Any, outcomes: Float[Array, " block"]) -> tuple[Any, Decision]:
        """Play the next `len(outcomes)` rounds, and stack their decisions. An override must agree with stepping."""

        def step(state: Any, outcome: Array) -> tuple[Any, Decision]:
            decision = as_arrays(self.decide(experts, state), experts.dtype)
            return self.update(experts, state, decision, jnp.where(decision.queried, outcome, 0)), decision

        return lax.scan(step, state, outcomes)

    def check_table(self, experts: Array) -> None:
        """Raise a ValueError for a table that it cannot play. It runs before `jit`, so it can read the values."""

    def prepare(self, experts: Array, *, key: PRNGKeyArray | None = None) -> "Forecaster":
        """The same forecaster with its per-table work done, so that many games on the table can share it."""
        return self

    def bound(self, experts: Array, *, key: PRNGKeyArray | None = None, playouts: int | None = None) -> Estimate | None:
        """What `regret_bound` reports, or None if there is no bound. `playouts` is the count to estimate it with."""
        return None

    def safe_delay(self, rounds: int) -> int | None:
        """How many rounds late an adversary must see the decisions for the bound to hold in a game this long.

        0 covers one that sees the current prediction, and None only outcomes that are fixed in advance.
        """
        return None

    @property
    def label_cost(self) -> Scalar:
        """The price of a label that its bound includes: its attribute `cost`, or 0."""
        cost = getattr(self, "cost", None)
        return 0.0 if cost is None else cost


def check_forecaster(forecaster: Any) -> None:
    """Reject anything that is not a forecaster."""
    if isinstance(forecaster, type) and issubclass(forecaster, Forecaster):
        raise ValueError(f"forecaster is a class: pass an instance, such as {forecaster.__name__}().")
    if not isinstance(forecaster, Forecaster):
        raise ValueError(
            f"forecaster is a {type(forecaster).__name__}: pass one such as Minimax(), or subclass Forecaster."
        )


def playable(forecaster: Forecaster, experts: ArrayInput) -> Float[Array, "experts rounds"]:
    """Check a forecaster and its table together, and put the table on the device."""
    check_forecaster(forecaster)
    table = as_experts(experts)
    forecaster.check_table(table)
    return table
