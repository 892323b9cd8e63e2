"""Play a table whole, live, against a switching expert, or with bought labels."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool

import jaxminimax as jm
from jaxminimax.forecasters.stream import streamed
from jaxminimax.game import rules
from jaxminimax.game.regret import overshoot
from jaxminimax.labelling.buyer import Buyer, guarded_bound
from jaxminimax.reports.mode import Mode
from jaxminimax.reports.played import Field, Played, decisions_of, game_of, long_enough, part_of, shortest
from jaxminimax.reports.programs import Start, side_by_side
from jaxminimax.tables import Table, kinds
from jaxminimax.tables.answers import Answered
from jaxminimax.tables.stamps import Terms
from jaxminimax.values.playouts import EXACT_BY_DEFAULT


def play_whole(table: Table, terms: Terms, mode: Mode) -> Played:
    """A blank round is hidden if `Masked` covers the game. Otherwise it is left out, and gets the advice alone."""
    game, key, known = game_of(table, mode.delay), jax.random.key(terms.seed), ~np.isnan(table.outcomes)
    if not known.all() and (not known.any() or (kinds.counts_mistakes(table) and not mode.delay)):
        return _with_hidden_rounds(table, terms, mode, game, key)
    own = game if known.all() else part_of(game, known)
    forecaster = jm.Guarded(jm.Minimax(), advice=mode.adviser)
    with side_by_side() as start:
        ours = start(decisions_of, [forecaster], *long_enough([forecaster], own, table.outcomes[known]), key)
        promised, field = started(start, own, key), Field(start, table, game, _rivals(table), key)
        results = field.beside(with_blanks_advised(ours.result()[0], game, table, mode))
        value, bound, hedge = promised()
    played = Played(table, terms, mode, "Guarded minimax", results, value, guarded_bound(bound), hedge_bound=hedge)
    return played if table.loss != "square" else _with_overshoot(played, game, known)


def _rivals(table: Table) -> dict[str, jm.Forecaster]:
    """The forecasters to show beside ours."""
    return {
        "Hedge": jm.baselines.Hedge(),
        **({"AdaHedge": jm.baselines.AdaHedge()} if kinds.counts_mistakes(table) else {"MLpol": jm.baselines.MLpol()}),
        "Follow the leader": jm.baselines.FollowTheLeader(),
    }


def _with_hidden_rounds(table: Table, terms: Terms, mode: Mode, game: jm.Game, key: Any) -> Played:
    known, masks = ~np.isnan(table.outcomes), kinds.counts_mistakes(table) and not mode.delay
    long, outcomes = long_enough([mode.adviser], game, table.outcomes)
    forecaster = jm.Guarded(jm.Masked(rules.lengthened(known, long.rounds, filler=True)), advice=mode.adviser)
    with side_by_side() as start:
        ours = start(decisions_of, [forecaster], long, outcomes, key) if masks else None
        promised, field = started(start, game, key), Field(start, table, game, {}, key)
        results = field.beside(ours.result()[0] if ours else with_blanks_advised(None, game, table, mode))
        value = promised().value
    short = game.is_binary and masks and game.rounds <= EXACT_BY_DEFAULT
    bound = jm.regret_bound(forecaster, game, key=key) if short else None
    return Played(table, terms, mode, "Guarded masked" if masks else "Adviser alone", results, value, bound, True)


def with_blanks_advised(decisions: jm.Decision | None, game: jm.Game, table: Table, mode: Mode) -> jm.Decision:
    """Decisions for all rounds, from those for the known ones."""
    known = ~np.isnan(table.outcomes)
    if decisions is not None and known.all():
        return decisions
    predictions = np.array(jm.advise(mode.adviser, game, table.outcomes, observed=known).predictions)
    if decisions is not None:
        predictions[known] = decisions.prediction[: known.sum()]
    return jm.Decision(predictions, known.astype(predictions.dtype), known)


def _with_overshoot(played: Played, game: jm.Game, known: Bool[np.ndarray, " rounds"]) -> Played:
    """With what the outcomes outside the loss's range add to the bound."""
    low, high = float(game.loss.low), float(game.loss.high)  # type: ignore[arg-type]
    outcomes = np.where(known, played.table.outcomes, low).astype(game.dtype)
    outside, extra = int(np.count_nonzero((outcomes < low) | (outcomes > high))), 0.0
    if outside:
        long = rules.padded(game._replace(delay=0))
        per_round = (rules.lengthened(each, long.rounds) for each in (played.results.decisions.prediction, outcomes))
        extra = float(overshoot(long, *per_round))
    assert played.bound is not None
    bound = jm.Estimate(played.bound.mean + extra, played.bound.stderr)
    return replace(played, bound=bound, span=(low, high), outside=outside, overshoot=extra)


def play_live(table: Table, terms: Terms, mode: Mode) -> Played:
    """What a `Stream` gives when it is fed the table, and skips each blank outcome."""
    game, known = game_of(table), ~np.isnan(table.outcomes)
    # The game's own square loss has the range of the whole table, which a new row could move.
    loss = jm.losses.Square() if table.loss == "square" else None if table.loss is None else game.loss
    with side_by_side() as start:
        field = Field(start, table, game, {}, None)
        found = streamed(table.experts, table.outcomes, loss, delay=mode.delay, adviser=mode.adviser)
        results = field.beside(jm.Decision(found.predictions, known.astype(game.dtype), known))
    bound = jm.Estimate(*jax.device_put((np.asarray(found.bound, game.dtype), np.zeros((), game.dtype))))
    return Played(table, terms, mode, "Guarded stream", results, bound=bound, settled=found.settled)


def play_tracking(table: Table, terms: Terms, mode: Mode) -> Played:
    """The leader is then the best such sequence so far. A blank round is left out, and the adviser forecasts it."""
    assert mode.switches is not None
    game, key, known = game_of(table), jax.random.key(terms.seed), ~np.isnan(table.outcomes)
    own, outcomes = rules.padded(part_of(game, known)), table.outcomes[known].astype(game.dtype)
    sequences = jm.classes.Switching(own.experts, min(mode.switches, len(outcomes) - 1))
    forecaster = jm.Guarded(jm.Minimax(), advice=None if mode.advice == "leader" else mode.adviser)
    rivals = {"Fixed share": jm.baselines.FixedShare(), "Follow the leader": jm.baselines.FollowTheLeader()}
    long = rules.lengthened(outcomes, own.rounds)
    with side_by_side() as start:
        ours = start(decisions_of, [forecaster], rules.as_game(sequences), long, key)
        found, field = start(_value_and_best, sequences, long, key), Field(start, table, game, rivals, key)
        results = field.beside(with_blanks_advised(ours.result()[0], game, table, mode))
        value, followed = found.result()
    least = float(np.abs(table.experts[followed[: len(outcomes)], np.flatnonzero(known)] - outcomes).sum())
    bound = guarded_bound(value)
    return Played(table, terms, mode, "Guarded minimax", results, (value, value), bound, sequence_loss=least)


@jax.jit
def _value_and_best(sequences: jm.classes.Switching, outcomes: jax.Array, key: Any) -> tuple[jm.Estimate, jax.Array]:
    return jm.regret_bound(jm.Minimax(), sequences, key=key), sequences.best_sequence(outcomes)


def finish_buying(known: Answered, buyer: Buyer, mode: Mode, show: Callable[[str], None] = lambda _: None) -> Played:
    """Play to the end, past any query that has no answer."""
    table, terms = known.table, buyer.terms
    game, key = game_of(table), jax.random.key(terms.seed)
    rivals: dict[str, jm.Forecaster] = {}
    if terms.cost is not None and terms.budget is None:  # none of them can keep to a budget
        rivals = {
            "Label-efficient Hedge": jm.baselines.LabelEfficientHedge(terms.cost),
            "Model Picker": jm.baselines.ModelPicker(),
            "Model Picker, following the leader": jm.baselines.ModelPicker(follow_leader=True),
        }
    with side_by_side() as start:
        field, promised = Field(start, table, game, rivals, key), started(start, game, key)
        decisions, standings, bound, rows, price = buyer.finish(table, show)
        results = field.beside(decisions)
        value = promised().value
    blank = rows.tolist()
    played = Played(table, terms, mode, "Guarded label-efficient", results, value, bound, hidden=True)
    finished = known.skipped >= set(blank)
    return replace(played, standings=standings, unanswered=blank, unanswered_price=price, finished=finished)


PLAYOUTS = 65_536


class Promises(NamedTuple):
    """`minimax` bounds that forecaster's regret with no guard, and `hedge` is None unless Hedge's bound is smaller."""

    value: tuple[jm.Estimate, jm.Estimate]
    minimax: jm.Estimate
    hedge: float | None = None


def started(start: Start, game: jm.Game, key: Any) -> Callable[[], Promises]:
    """Get the work under way, and return what waits for it."""
    if game.is_binary and not game.delay:
        exact = 2 ** min(game.rounds, 64) <= PLAYOUTS
        value = start(_binary_value, (game if exact else rules.padded(game)).experts, key)
        return lambda: Promises((value.result(), value.result()), value.result())
    found = start(_bounds, rules.padded(game), key)

    def wait() -> Promises:
        value, minimax, hedge = found.result()
        return Promises(value, minimax, shortest(hedge.mean) if hedge.mean < 0.999 * minimax.mean else None)

    return wait


@jax.jit
def _binary_value(table: jax.Array, key: Any) -> jm.Estimate:
    return jm.game_value(table, key=key, playouts=jm.Exact() if 2 ** min(table.shape[1], 64) <= PLAYOUTS else PLAYOUTS)


@jax.jit
def _bounds(game: jm.Game, key: Any) -> tuple[Any, jm.Estimate, jm.Estimate]:
    minimax, hedge = (jm.regret_bound(each, game, key=key) for each in (jm.Minimax(), jm.baselines.Hedge()))
    return tuple(jm.value_bounds(game, key=key)), minimax, hedge
