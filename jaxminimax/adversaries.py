"""Adversaries choose the outcomes of simulated games. `Adversary` is the base of your own."""

import inspect
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float, PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput, Scalar
from jaxminimax._pytrees import BUDGET, Result, Settings, ranged, settings
from jaxminimax.engine.protocol import Decision
from jaxminimax.game import rules
from jaxminimax.game.assumptions import meets_best_loss
from jaxminimax.game.regret import check_outcomes
from jaxminimax.game.rules import Experts, Game, unchecked
from jaxminimax.kernels import Flag, Index, Number, coins
from jaxminimax.losses.loss import Column

__all__ = ["Adversary", "Coin", "Comb", "Contrarian", "Distribution", "Fixed", "HurtLeader", "Planted", "Turn"]

# Symmetric positions predict 1/2 give or take rounding, which must not decide the rest of the game.
_TIE = 1e-5
_SUM_SLACK = 1e-3


class Turn(Result):
    """A round, as an adversary is told of it.

    Attributes:
        round: its number, from 0.
        key: a random key for this round alone.
        decision: the one made `delay` rounds ago, or None if `delay` is None. Until there is one, it is
            `Decision(0.5, 0, False)`, with equal chances if there are K classes. In an open game it has `weights`.

    Example:
        >>> int(jm.adversaries.Turn(jnp.int32(3), jax.random.key(0), None).round)
        3
    """

    round: Index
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
        """Return the state before the first round: any pytree of fixed shape."""
        self._check(unchecked(experts))
        return None

    def answer(self, experts: Experts, state: Any, turn: Turn) -> tuple[Any, Array]:
        """Return the next state, and the outcome, of any dtype: 0 or 1, what the loss takes, or (N,) losses."""
        raise NotImplementedError(f"{type(self).__name__} must define answer(experts, state, turn).")

    def _check(self, game: Game) -> None:
        """Raise a ValueError for a game that it cannot play. It also runs before `jit`, where it can read values."""

    def _passes_derivatives(self, game: Game) -> bool:
        """Tell whether a derivative in its settings can reach the outcomes. None passes a coin or a class."""
        return game.loss.outcome_count is None


def check_adversary(adversary: Any, game: Game) -> None:
    """Reject anything that is not an adversary with a sound `delay` and callable methods that can play the game."""
    if not isinstance(adversary, Adversary):
        kind = "class" if isinstance(adversary, type) else type(adversary).__name__
        raise ValueError(f"adversary is a {kind}: pass an instance of Adversary, such as Coin() or Fixed(outcomes).")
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
    if isinstance(adversary, _Random | Contrarian if game.is_open else _Charging):
        fits = "outcomes: use Comb, HurtLeader or Fixed" if game.is_open else "losses: give an OpenGame, or use Coin"
        raise ValueError(f"adversary is a {type(adversary).__name__}, which does not suit this game. It picks {fits}.")
    adversary._check(game)


def without_derivatives(adversary: Adversary, game: Game) -> Adversary:
    """Make an adversary refuse a derivative that its outcomes would silently turn into 0."""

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


def _column(game: Game, turn: Turn) -> Column:
    return game.table[:, turn.round] if game.is_class else rules.columns(game, turn.round[None])[0][0]


def _ends(game: Game, turn: Turn) -> Float[Array, " 2"]:
    """Return the two real outcomes that a minimax adversary chooses between."""
    predictions = _column(game, turn)
    return game.loss.extremes(predictions.min(), predictions.max())


def _toss(game: Game, turn: Turn, chance: Number) -> Number:
    """Draw 1 or the high end with that chance, and otherwise 0 or the low end, from the key's first word."""
    heads = coins.succeeds(jax.random.key_data(turn.key)[0], chance)
    outcome = heads.astype(chance.dtype) if game.loss.outcome_count else _ends(game, turn)[heads.astype(jnp.int32)]
    return checks.nan_unless(checks.in_unit_interval(chance), outcome)


def _pick(turn: Turn, weights: Float[Array, " classes"]) -> Number:
    """Draw a class, with chances in proportion to the weights."""
    running = jnp.cumsum(weights)
    below = coins.succeeds(jax.random.key_data(turn.key)[0], running / running[-1])
    return (below & (weights > 0)).argmax().astype(weights.dtype)


def _up_to(name: str, value: Any, most: float) -> Scalar:
    number = checks.as_nonnegative(name, value)
    if isinstance(number, float) and number > most:
        raise ValueError(f"{name} is {number:g}: give a number from 0 to {most:g}.")
    return number


def _check_sums(name: str, chances: Array) -> None:
    if not checks.is_traced(chances):
        sums = np.asarray(chances, float).sum(axis=-1)
        checks.reject_first(f"the sum of {name}", sums, np.abs(sums - 1) > _SUM_SLACK, "give chances that sum to 1")


def _are_chances(chances: Array) -> Flag:
    return checks.in_unit_interval(chances) & (jnp.abs(chances.sum() - 1) <= _SUM_SLACK)


class _Random(Adversary):
    """Draws its outcomes, whatever the forecaster does."""

    delay = None

    def _passes_derivatives(self, game: Game) -> bool:
        return False


@settings
class Coin(_Random):
    """Tosses a coin. Against a fair one, every forecaster's expected regret in the binary game is the game value.

    Args:
        p: the chance of a 1, or (T,) chances, one for each round. Of real outcomes, a 1 is the high end of the loss's
            range and a 0 the low. For K classes give (K,) or (T, K) chances; by default they are equal.

    Example:
        >>> coin, key = jm.adversaries.Coin([1, 0]), jax.random.key(0)
        >>> jm.simulate(jm.baselines.FollowTheLeader(), [[0, 0], [1, 1]], coin, games=1, key=key).regret.tolist()
        [0.5]
    """

    p: Scalar | ArrayInput = 0.5

    def __post_init__(self) -> None:
        chances = checks.numeric("p", self.p)
        if chances.ndim:
            checks.check_unit_interval("p", chances)
        self._set(p=checks.as_float(checks.snapped(chances)) if chances.ndim else _up_to("p", self.p, 1))

    def _is_by_class(self, game: Game) -> bool:
        return game.loss.has_classes and jnp.shape(self.p) in (game.loss.shape, (game.rounds, *game.loss.shape))

    def _check(self, game: Game) -> None:
        classes = game.loss.outcome_count or 2
        if self._is_by_class(game):
            _check_sums("p", self.p)  # type: ignore[arg-type]
        elif classes > 2 and (jnp.ndim(self.p) or not (checks.is_traced(self.p) or self.p == 0.5)):
            shapes = f"({classes},) or ({game.rounds}, {classes})"
            raise ValueError(f"p is not a chance for each class: give shape {shapes}, or leave it out for equal ones.")
        elif jnp.ndim(self.p):
            checks.per_round("p", self.p, game.shape)

    def answer(self, experts: Experts, state: None, turn: Turn) -> tuple[None, Array]:
        game = unchecked(experts)
        by_class, chances = self._is_by_class(game), jnp.asarray(self.p, game.dtype)
        chances = chances[turn.round] if chances.ndim > by_class else chances
        if by_class:
            return None, checks.nan_unless(_are_chances(chances), _pick(turn, chances))
        if (game.loss.outcome_count or 2) > 2:
            return None, checks.nan_unless(chances == 0.5, _pick(turn, jnp.ones(game.loss.shape, game.dtype)))
        return None, _toss(game, turn, chances)


@settings
class Planted(_Random):
    """Favours one expert: with chance 2 · edge the outcome follows its prediction, and otherwise a fair `Coin`.

    In the binary game it says 1 with probability 1/2 + edge · (2 · experts[expert, t] − 1).

    Args:
        expert: a row's index.
        edge: from 0 to 1/2.

    Example:
        >>> planted, key = jm.adversaries.Planted(1, 0.5), jax.random.key(0)
        >>> jm.simulate(jm.baselines.FollowTheLeader(), [[0, 0], [1, 1]], planted, games=1, key=key).regret.tolist()
        [0.5]
    """

    expert: int
    edge: Scalar

    def __post_init__(self) -> None:
        self._set(expert=checks.as_count("expert", self.expert, minimum=0), edge=_up_to("edge", self.edge, 0.5))

    def _check(self, game: Game) -> None:
        if game.is_class and not hasattr(game.experts, "experts"):
            raise ValueError(
                f"experts is a {type(game.experts).__name__}, which has no rows for Planted: "
                "pass Coin(0.5 + edge * (2 * member - 1)), for a member's (T,) predictions."
            )
        if self.expert >= game.count:
            raise ValueError(f"expert is {self.expert} but experts has {game.count} rows: give a row's index from 0.")

    def answer(self, experts: Experts, state: None, turn: Turn) -> tuple[None, Array]:
        game = unchecked(experts)
        edge, own = jnp.asarray(self.edge, game.dtype), _column(game, turn)[self.expert]
        if game.loss.has_classes:
            chances = game.loss.mix(own[None], jnp.ones(1, game.dtype))
            outcome = _pick(turn, 2 * edge * chances + (1 - 2 * edge) / len(chances))
        elif game.loss.outcome_count:
            outcome = _toss(game, turn, 0.5 + edge * (2 * own - 1))
        else:
            follows = coins.succeeds(jax.random.key_data(turn.key)[1], 2 * edge)
            outcome = jnp.where(follows, own, _toss(game, turn, jnp.full_like(edge, 0.5)))
        return None, checks.nan_unless(checks.in_unit_interval(2 * edge), outcome)


@settings
class Fixed(Adversary):
    """Plays the same outcomes in every game, so that only the forecaster's own coins vary.

    Args:
        outcomes: (T,) outcomes: 0 or 1, or what the game's loss takes. For an `OpenGame`, (N, T) losses in [0, 1].

    Example:
        >>> fixed, key = jm.adversaries.Fixed([1, 0]), jax.random.key(0)
        >>> jm.simulate(jm.baselines.FollowTheLeader(), [[0, 0], [1, 1]], fixed, games=1, key=key).regret.tolist()
        [0.5]
    """

    outcomes: ArrayInput
    delay = None

    def __post_init__(self) -> None:
        outcomes, is_binary = checks.numeric("outcomes", self.outcomes), False
        if outcomes.ndim != 2:
            checks.flat("outcomes", outcomes)
        if not checks.is_traced(outcomes):
            host = np.asarray(outcomes)
            checks.reject_first("outcomes", host, ~np.isfinite(host), "give every round's outcome")
            is_binary = bool(np.isin(host, (0, 1)).all())
        self._set(outcomes=checks.as_float(outcomes, jnp.float32 if is_binary else None))

    def _check(self, game: Game) -> None:
        if not game.is_open:
            return check_outcomes(game, "outcomes", checks.per_round("outcomes", self.outcomes, game.shape))
        if (shape := self.outcomes.shape) != game.shape:
            raise ValueError(f"outcomes has shape {shape}: give {game.shape} losses, with a row for each expert.")
        checks.check_unit_interval("outcomes", self.outcomes)

    def _passes_derivatives(self, game: Game) -> bool:
        return True

    def answer(self, experts: Experts, state: None, turn: Turn) -> tuple[None, Array]:
        return None, self.outcomes[..., turn.round]


@settings
class Contrarian(Adversary):
    """Answers with the outcome on which a prediction loses most: the least likely class, or an end of the range.

    It draws lots while it has seen no prediction, and among outcomes that tie to within 10^−5.

    Args:
        delay: how many rounds old that prediction is.

    Example:
        >>> contrarian, key = jm.adversaries.Contrarian(), jax.random.key(0)
        >>> jm.simulate(jm.baselines.FollowTheLeader(), [[0, 0], [1, 1]], contrarian, games=1, key=key).regret.tolist()
        [0.5]
    """

    delay: int = ranged(BUDGET, default=0)

    def answer(self, experts: Experts, state: None, turn: Turn) -> tuple[None, Array]:
        assert turn.decision is not None
        game, prediction = unchecked(experts), turn.decision.prediction
        if game.loss.has_classes:
            return None, _pick(turn, (prediction <= prediction.min() + 2 * _TIE).astype(game.dtype))
        if game.loss.outcome_count:
            lean, scale = prediction - 0.5, jnp.ones_like(prediction)
        else:
            if_low, if_high = (game.loss(prediction, end) for end in _ends(game, turn))
            lean, scale = jnp.where(turn.round < self.delay, 0, if_low - if_high), if_low + if_high
        return None, _toss(game, turn, jnp.where(jnp.abs(lean) <= _TIE * scale, 0.5, (lean < 0).astype(game.dtype)))


@settings
class Distribution(_Random):
    """Draws each game's whole sequence of outcomes, as the best adversary of a solved game does.

    Args:
        distribution: (K^T,) chances of the sequences of K outcomes, with round 0 as the top digit of an index.
            `exact.solve` and `experiments.learn_adversary` return one.

    Example:
        >>> only_1_0, key = jm.adversaries.Distribution([0, 0, 1, 0]), jax.random.key(0)
        >>> jm.simulate(jm.baselines.FollowTheLeader(), [[0, 0], [1, 1]], only_1_0, games=1, key=key).regret.tolist()
        [0.5]
    """

    distribution: ArrayInput

    def __post_init__(self) -> None:
        if self.distribution is None or hasattr(self.distribution, "distribution"):
            raise ValueError(
                f"distribution is {self.distribution!r}: pass a solution's .distribution, "
                "which a game with deterministic queries lacks."
            )
        chances = checks.numeric("distribution", self.distribution)
        if chances.ndim != 1:
            raise ValueError(f"distribution has shape {chances.shape}: give a flat array, a chance for each sequence.")
        self._set(distribution=checks.as_chances("distribution", chances))
        _check_sums("distribution", self.distribution)

    def _check(self, game: Game) -> None:
        count, classes = len(self.distribution), game.loss.outcome_count
        if classes is None:
            raise ValueError("experts is a game of real outcomes, which Distribution cannot list: use Coin or Fixed.")
        if count != classes ** min(game.rounds, 64):
            raise ValueError(f"distribution has {count} entries: give {classes}^{game.rounds}, for this many rounds.")

    def start(self, experts: Experts, *, key: PRNGKeyArray) -> Index:
        self._check(unchecked(experts))
        index = jax.random.choice(key, len(self.distribution), p=self.distribution).astype(jnp.int32)
        return jnp.where(_are_chances(self.distribution), index, -1)

    def answer(self, experts: Experts, state: Index, turn: Turn) -> tuple[Array, Number]:
        game = unchecked(experts)
        classes = game.loss.outcome_count or 0
        digit = state // jnp.asarray(classes ** np.arange(game.rounds)[::-1], jnp.int32)[turn.round] % classes
        return state, jnp.where(state < 0, jnp.nan, digit.astype(game.dtype))


class _Charging(Adversary):
    """Charges some experts 1. Its state is their losses, and it spares the leader if `best_loss` would be broken."""

    def start(self, experts: Game, *, key: PRNGKeyArray) -> Array:
        return jnp.zeros(experts.count, jnp.int32)

    def _charge(self, game: Game, totals: Array, charged: Array) -> tuple[Array, Array]:
        losses = charged.astype(jnp.int32)
        if game.best_loss is not None:
            keeps = meets_best_loss(game, (totals + losses).min().astype(game.dtype))
            losses = jnp.where(keeps, losses, losses.at[totals.argmin()].set(0))
        return totals + losses, losses


@settings
class Comb(_Charging):
    """In an `OpenGame`, ranks the experts by loss, and charges the odd or the even ranks 1 by a fair coin.

    Every forecaster has the same expected regret against it, which is a lower bound on `exact.open_value`.

    Example:
        >>> comb, key = jm.adversaries.Comb(), jax.random.key(0)
        >>> jm.simulate(jm.baselines.Hedge(), jm.OpenGame(2, 1), comb, games=1, key=key).regret.tolist()
        [0.5]
    """

    delay = None

    def answer(self, experts: Game, state: Array, turn: Turn) -> tuple[Array, Array]:
        count, ranks = experts.count, jnp.arange(experts.count, dtype=jnp.int32)
        # A CPU sorts plain integers four times as fast as pairs.
        order = jnp.sort(state * count + ranks) % count if count * experts.rounds < 2**31 else jnp.argsort(state)
        charged = (ranks % 2 == 1) ^ (jax.random.key_data(turn.key)[0] % 2 == 1)
        return self._charge(experts, state, jnp.empty_like(charged).at[order].set(charged, unique_indices=True))


@settings
class HurtLeader(_Charging):
    """In an `OpenGame`, charges 1 to the first expert with the most weight, and 0 to the others.

    Args:
        delay: how many rounds old those weights are.

    Example:
        >>> hurt, key = jm.adversaries.HurtLeader(), jax.random.key(0)
        >>> jm.simulate(jm.Minimax(), jm.OpenGame(2, 9, best_loss=1), hurt, games=1, key=key).regret[0].round(2)
        Array(0.75, dtype=float32)
    """

    delay: int = ranged(BUDGET, default=0)

    def answer(self, experts: Game, state: Array, turn: Turn) -> tuple[Array, Array]:
        assert turn.decision is not None
        return self._charge(experts, state, jnp.arange(experts.count) == turn.decision.weights.argmax())
