"""The protocol of adversaries, which choose the outcomes of simulated games."""

import inspect
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Int, PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax._pytrees import Result, Settings
from jaxminimax.engine.protocol import Decision, unchecked
from jaxminimax.game.rules import Experts, Game


class Turn(Result):
    """What an adversary is told on a round.

    Attributes:
        round: its number, from 0.
        key: a random key for this round alone.
        decision: the one made `delay` rounds ago, or None if `delay` is None. Until there is one, it is
            `Decision(0.5, 0, False)`, with equal chances if there are K classes.

    Example:
        >>> int(jm.adversaries.Turn(jnp.int32(3), jax.random.key(0), None).round)
        3
    """

    round: Int[Array, ""]
    key: PRNGKeyArray
    decision: Decision | None


class Adversary(Settings):
    """An immutable pytree of settings, as a forecaster is. A subclass writes `answer`, and `start` if it has a state.

    Both get `experts` as the caller passed it: a bare (N, T) array, or a `Game`.

    Attributes:
        delay: how it reacts: 0 to the current decision, d to those at least d rounds old, and None to none.
            It is shown no more than it declares, so the declaration settles which bounds cover it.

    Example:
        >>> class Alternating(jm.adversaries.Adversary):
        ...     delay = None
        ...     def answer(self, experts, state, turn):
        ...         return state, turn.round % 2
        >>> leader, key = jm.baselines.FollowTheLeader(), jax.random.key(0)
        >>> jm.simulate(leader, [[0, 0], [1, 1]], Alternating(), games=1, key=key).regret.tolist()
        [0.5]
    """

    delay: int | None = 0

    def start(self, experts: Experts, *, key: PRNGKeyArray) -> Any:
        """The state before the first round: any pytree of fixed shape."""
        self._check(unchecked(experts))
        return None

    def answer(self, experts: Experts, state: Any, turn: Turn) -> tuple[Any, Array]:
        """The next state, and this round's outcome, of any dtype: 0 or 1, or what the game's loss takes."""
        raise NotImplementedError(f"{type(self).__name__} must define answer(experts, state, turn).")

    def _check(self, game: Game) -> None:
        """Raise a ValueError for a game that it cannot play. It also runs before `jit`, where it can read values."""

    def _passes_derivatives(self, game: Game) -> bool:
        """Whether a derivative in its settings can reach the outcomes, as none does through a coin or a class."""
        return game.loss.outcome_count is None


def check_adversary(adversary: Any) -> None:
    """Reject anything that is not an adversary with a sound `delay` and methods that can be called."""
    if isinstance(adversary, type) and issubclass(adversary, Adversary):
        raise ValueError(f"adversary is a class: pass an instance, such as {adversary.__name__}().")
    if not isinstance(adversary, Adversary):
        raise ValueError(
            f"adversary is a {type(adversary).__name__}: pass one such as Coin() or Fixed(outcomes), "
            "or subclass Adversary."
        )
    if adversary.delay is not None:
        checks.as_count("adversary.delay", adversary.delay, minimum=0)
    calls: Any = ("start", "experts, *, key", 1, {"key": None}), ("answer", "experts, state, turn", 3, {})
    for name, parameters, count, keywords in calls:
        try:
            inspect.signature(getattr(adversary, name)).bind(*[None] * count, **keywords)
        except TypeError as error:
            raise ValueError(
                f"{type(adversary).__name__}.{name} cannot be called ({error}): define {name}(self, {parameters})."
            ) from None


def without_derivatives(adversary: Adversary, game: Game) -> Adversary:
    """The same adversary, which refuses a derivative that its outcomes would silently turn into 0."""

    def guard(path: Any, leaf: Any) -> Any:
        def refuse(primals: tuple[Array], tangents: tuple[Any]) -> tuple[Array, Any]:
            if isinstance(tangents[0], SymbolicZero):
                return primals[0], tangents[0]
            raise ValueError(
                f"simulate has no derivative in {type(adversary).__name__}{jax.tree_util.keystr(path)}, since "
                "outcomes change in jumps: take the difference of the mean regrets at two values, with one key."
            )

        same = jax.custom_jvp(lambda value: value)
        same.defjvp(refuse, symbolic_zeros=True)
        return same(leaf) if checks.is_traced(leaf) else leaf

    return adversary if adversary._passes_derivatives(game) else jax.tree.map_with_path(guard, adversary)
