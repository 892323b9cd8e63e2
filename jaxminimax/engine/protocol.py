"""The one protocol that serves a live user, `play`, `simulate`, and users' own forecasters."""

import inspect
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxminimax._checks import Scalar
from jaxminimax._pytrees import Result, Settings
from jaxminimax.classes.oracle import is_built_in
from jaxminimax.game import rules
from jaxminimax.game.rules import Experts, Game
from jaxminimax.kernels import tracing
from jaxminimax.kernels.reductions import Estimate


class Decision(Result):
    """A round's prediction, the chance given the past that its outcome is queried, and how that coin fell.

    Attributes:
        prediction: one number, or (K,) chances of classes.
        query_probability: a number in [0, 1].
        queried: whether the outcome is to be seen.

    Example:
        >>> jm.Decision(0.5)
        Decision(prediction=0.5, query_probability=1.0, queried=True)
    """

    prediction: Any
    query_probability: Any = 1.0
    queried: Any = True


def as_arrays(decision: Decision, game: Game, shape: tuple[int, ...] = ()) -> Decision:
    """The decision with arrays of fixed types in place of any Python numbers. Stacked decisions have a `shape`."""
    if not isinstance(decision, Decision):
        raise ValueError(f"decide returned a {type(decision).__name__}: return a jaxminimax.Decision.")
    prediction, chance = (jnp.asarray(part, game.dtype) for part in (decision.prediction, decision.query_probability))
    queried = jnp.asarray(decision.queried, bool)
    if prediction.shape != shape + game.loss.shape or not {chance.shape, queried.shape} <= {shape, ()}:
        shapes = (prediction.shape, chance.shape, queried.shape)
        but = f", but {game.loss.shape[0]} chances as the prediction" if game.loss.has_classes else ""
        raise ValueError(f"a decision's fields have shapes {shapes}: give one number each for a round{but}.")
    # A skip at the default chance of 1 can only be a certain skip.
    chance = jnp.where(~queried & (chance == 1), 0, chance)
    return Decision(prediction, jnp.broadcast_to(chance, shape), jnp.broadcast_to(queried, shape))


def impossible(decisions: Decision, game: Game) -> Bool[Array, " rounds"]:
    """Where a number is NaN or out of range, beyond the rounding in a weighted mean, or a query had no chance."""
    chance = decisions.query_probability
    in_range = game.loss.are_predictions(decisions.prediction) & (jnp.abs(chance - 0.5) <= 0.50001)
    return ~in_range | (decisions.queried & (chance <= 0))


def decision_mend(game: Game) -> str:
    """What to tell a forecaster that made an impossible decision."""
    mend = f"{game.loss.prediction_hint}, and the query probability in [0, 1] and above 0 on a query"
    if game.is_class and not is_built_in(type(game.experts)):
        return f"see that {type(game.experts).__name__}.best never returns NaN or infinity, or else {mend}"
    return mend


def importance(decision: Decision) -> Float[Array, "..."]:
    """1/q on a query and 0 on a skip, which makes a weighted loss unbiased."""
    return jnp.where(decision.queried, 1 / jnp.where(decision.queried, decision.query_probability, 1), 0)


def shown(outcome: Array, game: Game) -> Array:
    """An outcome as users' own classes get it: one of K classes is an int, which can index."""
    return outcome.astype(jnp.int32) if game.loss.has_classes else outcome


def unchecked(experts: Experts) -> Game:
    """The game of an `experts` argument that was checked before."""
    return experts if isinstance(experts, Game) else rules.bare(experts)


class Forecaster(Settings):
    """An immutable pytree of settings. A subclass writes `start`, `decide` and `update`; the rest is optional.

    Floats and arrays among its attributes are leaves, which `vmap` can sweep. Ints, flags, strings and
    functions are static. The state is any pytree of fixed shape, and should not hold the table. `experts` is what
    the caller passed: a bare (N, T) array, or a `Game`.

    Example:
        >>> class Repeat(jm.Forecaster):
        ...     def start(self, experts, *, key=None):
        ...         return jnp.float32(0.5)
        ...     def decide(self, experts, state):
        ...         return jm.Decision(state)
        ...     def update(self, experts, state, decision, outcome=None):
        ...         return outcome
        >>> jm.play(Repeat(), [[0, 0, 0]], [1, 1, 0]).predictions.tolist()
        [0.5, 1.0, 1.0]
    """

    def __init_subclass__(cls) -> None:
        # A parent's bound, and its shortcut for whole blocks, know nothing of a subclass's own rule.
        def depth(*names: str) -> int:
            return next(depth for depth, owner in enumerate(cls.__mro__) if vars(owner).keys() & names)

        for hook in ("play_block", "bound", "safe_delay"):
            if depth("decide", "update") < depth(hook):
                setattr(cls, hook, getattr(Forecaster, hook))

    def start(self, experts: Experts, *, key: PRNGKeyArray | None = None) -> Any:
        """Begin a game. Only this call checks the table's values.

        Args:
            experts: (N, T) predictions in [0, 1], a `Game`, or one of `jaxminimax.classes`.
            key: a random key, if the forecaster samples.

        Returns:
            The state before the first round.
        """
        raise NotImplementedError(f"{type(self).__name__} must define start(experts, *, key=None).")

    def decide(self, experts: Experts, state: Any) -> Decision:
        """Decide the next round. It is pure: the same state draws the same coin.

        Args:
            experts: what `start` was given.
            state: from `start` or the last `update`.

        Returns:
            The prediction, a scalar or (K,) chances, and whether to query its outcome.
        """
        raise NotImplementedError(f"{type(self).__name__} must define decide(experts, state).")

    def update(self, experts: Experts, state: Any, decision: Decision, outcome: Any = None) -> Any:
        """Finish the round.

        Args:
            experts: what `start` was given.
            state: the one that `decide` was given.
            decision: what `decide` returned.
            outcome: a scalar. It matters only if it was queried, and `play` passes 0 if not.

        Returns:
            The state before the next round.
        """
        raise NotImplementedError(f"{type(self).__name__} must define update(experts, state, decision, outcome).")

    def play_block(self, experts: Experts, state: Any, outcomes: Float[Array, " block"]) -> tuple[Any, Decision]:
        """Play the next `len(outcomes)` rounds, and stack their decisions. An override must agree with stepping."""
        game = unchecked(experts)

        def step(state: Any, outcome: Array) -> tuple[Any, Decision]:
            decision = as_arrays(self.decide(experts, state), game)
            return self.update(experts, state, decision, shown(jnp.where(decision.queried, outcome, 0), game)), decision

        return tracing.scan(step, state, outcomes)

    def check_table(self, experts: Experts) -> None:
        """Raise a ValueError for a table that it cannot play. It runs before `jit`, so it can read the values."""

    def prepare(self, experts: Experts, *, key: PRNGKeyArray | None = None) -> "Forecaster":
        """The same forecaster with its per-table work done, so that many games on the table can share it."""
        return self

    def bound(
        self, experts: Experts, *, key: PRNGKeyArray | None = None, playouts: int | None = None
    ) -> Estimate | None:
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


def call_hook(forecaster: Forecaster, hook: str, game: Game, **keywords: Any) -> Any:
    """Call `start`, `prepare` or `bound`, and name the mend if it fails for want of a keyword or a key."""
    method, name = getattr(forecaster, hook), f"{type(forecaster).__name__}.{hook}"
    try:
        return method(rules.as_given(game), **keywords)
    except TypeError as error:
        try:
            inspect.signature(method).bind(game, **keywords)
        except TypeError:
            wanted = ", ".join(f"{keyword}=None" for keyword in keywords)
            raise ValueError(f"{name} lacks a keyword: write {hook}(self, experts, *, {wanted}).") from error
        if keywords["key"] is None and "key" in str(error).lower():
            raise ValueError(f"key is missing, and {name} needs one: pass key=jax.random.key(seed).") from error
        raise


def bound_of(forecaster: Forecaster, game: Game, key: PRNGKeyArray | None, playouts: int | None) -> Estimate | None:
    """A forecaster's bound as a pair of arrays, or None."""
    bound = call_hook(forecaster, "bound", game, key=key, playouts=playouts)
    if bound is None:
        return None
    if not (isinstance(bound, tuple | list) or jnp.ndim(bound) == 1) or len(bound) != 2:
        raise ValueError(
            f"{type(forecaster).__name__}.bound returned a {type(bound).__name__}: return "
            "jaxminimax.Estimate(mean, stderr), with a stderr of 0.0 if it is exact, or None for no bound."
        )
    return Estimate(*(jnp.asarray(part, game.dtype) for part in bound))
