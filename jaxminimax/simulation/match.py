"""One game between a forecaster and an adversary, a block of rounds at a time."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax._pytrees import Result
from jaxminimax.adversaries import Adversary, Turn
from jaxminimax.engine import protocol
from jaxminimax.engine.play import play_block, score
from jaxminimax.engine.protocol import Decision, Learner, Row, decision_hint, impossible
from jaxminimax.engine.stepping import check_forecaster
from jaxminimax.game import rules
from jaxminimax.game.regret import add_terms
from jaxminimax.game.regret import regrets as final_regrets
from jaxminimax.game.rules import Game
from jaxminimax.kernels import PerExpert, coins, tracing
from jaxminimax.kernels.blocks import entry, matmul, with_entry
from jaxminimax.kernels.devices import by_platform

Summary = Callable[..., Any]
# However few the experts, a round may have this many playouts.
_LEAST_CELLS = 256
# Each step of a loop costs an accelerator several launches, so it takes this many rounds in one.
_UNROLLED = 16


class Simulation(Result):
    """The games that `simulate` played.

    Attributes:
        regret: (games,) each game's regret, which leaves out label costs.
        labels: (games,) how many outcomes it saw.
        summary: its summary, if one was asked for, with the games along each leaf's first axis.

    Example:
        >>> jm.Simulation(np.array([1.5]), np.array([3])).to_frame().to_dict("list")
        {'regret': [1.5], 'labels': [3]}
    """

    regret: Float[Array, " games"]
    labels: Int[Array, " games"]
    summary: Any = None


class Match(Result):
    """A forecaster that is bound and prepared, its game and its adversary."""

    forecaster: Learner
    game: Game
    adversary: Adversary

    def for_game(self, key: PRNGKeyArray) -> "Match":
        """Return the match that the game with this key plays. A subclass may draw it afresh."""
        return self


def check_player(forecaster: Any, game: Game) -> None:
    """Reject anything but a forecaster. An open game has no guard, so an adviser may play it alone."""
    if not (game.is_open and isinstance(forecaster, Learner)):
        check_forecaster(forecaster)


def check_summary(summary: Any) -> None:
    """Reject a summary that cannot be called or cannot be told from another."""
    if summary is None:
        return
    try:
        hash(summary)
        inspect.signature(summary).bind(None, None, **dict.fromkeys(_asks_for(summary)))
    except (TypeError, ValueError):
        raise ValueError(f"summary is {summary!r}: pass a function of (record, outcomes).") from None
    if isinstance(summary, type):
        raise ValueError(f"summary is a class: pass an instance, such as {summary.__name__}().")


def play_match(match: Match, key: PRNGKeyArray, summary: Summary | None) -> Simulation:
    """Play one game. Without a summary or a class of experts, nothing as long as the game is kept."""
    match = match.for_game(key)
    regret, labels, kept = _play_rounds(match, key, keep=summary is not None)
    if summary is None:
        return Simulation(regret, labels)
    extras = {"experts": rules.as_given(match.game), "key": coins.stream(key, "summary")}
    (decisions, outcomes), game = kept, match.game
    if game.is_open:
        record = score(rules.bare(outcomes.T), decisions, jnp.zeros(game.rounds, game.dtype))[0]
        record = replace(record, predictions=decisions.weights)
    else:
        record = score(game, decisions, outcomes)[0]
    described = summary(record, outcomes, **{name: extras[name] for name in _asks_for(summary)})
    return Simulation(regret, labels, jax.tree.map(jnp.asarray, described))


def first_fault(match: Match, key: PRNGKeyArray) -> str:
    """Play again a game whose regret was NaN, and say what spoilt it."""
    match = match.for_game(key)
    game = match.game
    decisions, outcomes = jax.device_get(jax.jit(_play_rounds, static_argnums=2)(match, key, True)[2])
    answered = checks.near_unit_interval(outcomes).all(axis=1) if game.is_open else game.loss.are_outcomes(outcomes)
    undecided, unanswered = np.asarray(impossible(decisions, game)), ~np.asarray(answered)
    undecided = undecided | (game.is_open and (decisions.weights < 0).any(axis=1))
    index = int((undecided | unanswered).argmax())
    # In an open game, impossible losses spoil the forecaster's too.
    if undecided[index] and not (game.is_open and unanswered[index]):
        hint = "give weights of at least 0 that sum to 1" if game.is_open else decision_hint(game)
        return f"on round {index} the forecaster made the impossible {entry(decisions, index)!r}: {hint}"
    if unanswered[index]:
        answer = f"{type(match.adversary).__name__} answered {np.array2string(outcomes[index], threshold=8)}"
        return f"on round {index} {answer}: {_answer_hint(game)}"
    return "its table holds a value that is no prediction, or its losses are infinite: mend the table or the forecaster"


def _play_rounds(match: Match, key: PRNGKeyArray, keep: bool) -> tuple[Array, Array, Any]:
    """Return the regret, the count of labels, and if they are kept, all decisions and outcomes."""
    learner, game, adversary, round_keys = match.forecaster, match.game, match.adversary, coins.stream(key, "outcomes")
    play = _in_advance if adversary.delay is None and not game.is_open else _in_turn

    def step(carry: tuple[Any, ...], rounds: Array) -> tuple[tuple[Any, ...], Any]:
        states, sums, labels = carry
        turns = Turn(rounds, jax.vmap(lambda index: jax.random.fold_in(round_keys, index))(rounds), None)
        states, played, regrets = play(match, states, turns, keep)
        sums = add_terms(sums, regrets)
        labels += played[0].queried.sum(dtype=jnp.int32)
        return (states, sums, labels), played if keep or game.is_class else None

    states = (
        protocol.first_state(learner, game, coins.stream(key, "forecaster")),
        adversary.start(rules.as_given(game), key=coins.stream(key, "adversary")),
        _unseen(min(adversary.delay, game.rounds), game) if adversary.delay else None,
    )
    zeros = jnp.zeros(1 if game.is_class else game.count, game.dtype)
    (_, sums, labels), kept = rules.scan_rounds(step, (states, (zeros, zeros), jnp.int32(0)), game, _LEAST_CELLS)
    regrets = jnp.add(*sums)
    if game.is_class:
        regrets += final_regrets(game, kept[0].prediction, kept[1], jnp.ones(game.rounds, bool))[0]
    # A maximum may drop a NaN.
    sound = learner._is_sound() & rules.is_valid(game) & ~jnp.isnan(regrets).any()
    return checks.nan_unless(sound, regrets.max()), labels, kept


def _asks_for(summary: Summary) -> list[str]:
    """List which of `experts` and `key` are among a summary's parameters after the first two, and have no default."""
    later = list(inspect.signature(summary).parameters.values())[2:]
    return [each.name for each in later if each.name in ("experts", "key") and each.default is each.empty]


def _block_regrets(game: Game, rounds: Array, decisions: Decision, outcomes: Array) -> PerExpert:
    """Sum the regret to each expert, or NaN if anything was impossible. A class is scored when the game is over."""
    sound = (game.loss.are_outcomes(outcomes) & ~impossible(decisions, game)).all()
    if game.is_class:
        return checks.nan_unless(sound, jnp.zeros(1, game.dtype))
    regrets = jax.vmap(game.loss.regrets)(decisions.prediction, rules.columns(game, rounds)[0], outcomes)
    return checks.nan_unless(sound, regrets.sum(axis=0))


def _answer_hint(game: Game) -> str:
    return f"give {game.count} losses in [0, 1], one for each expert" if game.is_open else game.loss.outcome_hint


def _public(decision: Decision, game: Game) -> Decision:
    """Keep the part of a decision that is scored, and that an adversary may see."""
    public = Decision(decision.prediction, decision.query_probability, decision.queried)
    if not game.is_open:
        return public
    if decision.weights is None:
        raise ValueError("forecaster has no weights, which an OpenGame needs: put them in its Decision, or use Hedge.")
    return replace(public, weights=jnp.asarray(decision.weights, game.dtype))


def _unseen(delay: int, game: Game) -> Decision:
    predictions = jnp.full((delay, *game.loss.shape), 1 / (game.loss.outcome_count or 2), game.dtype)
    weights = jnp.full((delay, game.count), 1 / game.count, game.dtype) if game.is_open else None
    return Decision(predictions, jnp.zeros(delay, game.dtype), jnp.zeros(delay, bool), weights=weights)


def _answer(match: Match, state: Any, turn: Turn) -> tuple[Any, Array]:
    game = match.game
    answer, shape = match.adversary.answer(rules.as_given(game), state, turn), (game.count,) if game.is_open else ()
    if not (isinstance(answer, tuple) and len(answer) == 2 and answer[1] is not None and jnp.shape(answer[1]) == shape):
        name = type(match.adversary).__name__
        raise ValueError(f"{name}.answer must return (state, outcome), with one outcome: {_answer_hint(game)}.")
    return answer[0], jnp.asarray(answer[1]).astype(game.dtype)


def _paid(weights: PerExpert, losses: PerExpert) -> tuple[Array, PerExpert]:
    """Return the mean loss under weights, whose rounding gains nothing, and its regrets. NaN marks the impossible."""
    paid = jnp.where(jnp.abs(weights.sum() - 1) <= 1e-3, matmul(weights, losses) / weights.sum(), jnp.nan)
    return paid, jnp.where((weights >= 0) & checks.near_unit_interval(losses), paid - losses, jnp.nan)


def _in_advance(match: Match, states: Any, turns: Turn, keep: bool) -> Any:
    """Draw the outcomes of a block first, so that the forecaster can take it whole."""
    state, other, _ = states
    if jax.tree.leaves(other):
        other, outcomes = tracing.scan(functools.partial(_answer, match), other, turns)
    else:
        outcomes = jax.vmap(lambda turn: _answer(match, other, turn)[1])(turns)
    state, decisions = play_block(match.forecaster, match.game, state, turns.round, outcomes)
    played = _public(decisions, match.game), outcomes
    return (state, other, None), played, _block_regrets(match.game, turns.round, *played)


def _in_turn(match: Match, states: Any, turns: Turn, keep: bool) -> Any:
    """Let each outcome wait for a decision. `waiting` is a ring of those that the adversary may not see yet.

    In an open game the forecaster commits on a blank row. It takes the step again on the losses, only to learn.
    """
    learner, game = match.forecaster, match.game

    def step(states: Any, row: Row, key: PRNGKeyArray) -> Any:
        before, other, waiting, regrets = states
        state, made = protocol.checked_step(learner, before, row)
        seen = decision = _public(made, game)
        if waiting is not None:
            slot = row.index % len(waiting.queried)
            seen, waiting = entry(waiting, slot), with_entry(waiting, slot, decision)
        other, answer = _answer(match, other, Turn(row.index, key, None if match.adversary.delay is None else seen))
        if game.is_open:
            row = replace(row, predictions=jnp.where(made.queried, answer, row.predictions))
            state, again = protocol.checked_step(learner, before, row)
            made = protocol.with_query(again, made)
            paid, regret = _paid(decision.weights, answer)
            decision, regrets = replace(decision, prediction=paid), regrets + regret
        # Dead arrays would count against the memory, and so narrow the batch.
        played = (replace(decision, weights=None), None) if game.is_open and not keep else (decision, answer)
        feedback = protocol.feedback_on(row, made, jnp.zeros((), game.dtype) if game.is_open else answer)
        return (protocol.checked_observe(learner, state, row, feedback), other, waiting, regrets), played

    if game.is_open:
        shape = (len(turns.round), game.count)
        rows = Row(turns.round, jnp.full(shape, 0.5, game.dtype), jnp.ones(shape, bool), game.loss)
    else:
        rows = protocol.rows_at(game, turns.round)
    carry = *states, jnp.zeros(game.count, game.dtype) if game.is_open else None
    scan = functools.partial(protocol.scan_rows, step, carry, protocol.with_draws(learner, states[0], rows), turns.key)
    (*states, regrets), played = by_platform(cpu=scan, accelerator=functools.partial(scan, unroll=_UNROLLED))
    if game.is_open:  # its sum is carried along, which spares keeping a block's losses
        return tuple(states), played, checks.nan_unless(~impossible(played[0], game).any(), regrets)
    return tuple(states), played, _block_regrets(game, turns.round, *played)
