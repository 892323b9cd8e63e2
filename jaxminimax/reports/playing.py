"""Play a table whole, live, against a switching expert, or with bought labels."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

import jaxminimax as jm
from jaxminimax.forecasters.stream import streamed
from jaxminimax.game import rules
from jaxminimax.game.regret import overshoot
from jaxminimax.kernels import executables
from jaxminimax.kernels.coins import seeded
from jaxminimax.kernels.executables import start
from jaxminimax.labelling.buyer import Buyer, guarded_bound
from jaxminimax.reports.mode import Mode
from jaxminimax.reports.panels import interval_radii, play_dated
from jaxminimax.reports.played import (
    Comparison,
    Played,
    Rows,
    among_named_classes,
    decide,
    game_of,
    part_of,
    precision_for,
    rivals_for,
)
from jaxminimax.reports.preparing import Prepared
from jaxminimax.tables import Table, kinds
from jaxminimax.tables.answers import Answered
from jaxminimax.tables.stamps import Terms
from jaxminimax.values.playouts import EXACT_BY_DEFAULT

PLAYOUTS = 65_536
# Predictions that span fewer of their own units than this are bounded in float32, which is several times quicker.
_NARROW = 100
_ours = functools.partial(decide, full=True)


def play_table(prepared: Prepared, terms: Terms) -> Played:
    """Play a table with every outcome that it has."""
    table, mode, order, panel = prepared
    known = np.flatnonzero(~np.isnan(table.outcomes))
    # With one row a date and nothing more said of time, to sort the rows is enough.
    by_day = panel is not None and (
        panel.issued is not None or mode.lag is not None or len(np.unique(panel.dates)) < len(order)
    )
    with precision_for(table):
        if by_day or table.levels or mode.advice == "skill":
            played = play_dated(table, terms, mode, panel)
        elif mode.live:
            played = _play_live(table, terms, mode, known)
        elif mode.switches is not None:
            played = _play_tracking(table, terms, mode, known)
        elif not len(known) or (len(known) < len(order) and kinds.counts_mistakes(table) and not mode.delay):
            played = _play_hidden(table, terms, mode)
        else:
            played = _play_whole(table, terms, mode, known)
        radii = None if mode.interval is None else interval_radii(played, mode.interval)
    return replace(played, panel=panel, order=order, radii=radii)


def _play_whole(table: Table, terms: Terms, mode: Mode, rows: Rows) -> Played:
    """Play these rows, knowing all their predictions in advance. The others get the advice alone."""
    game, key = game_of(table, mode.delay), seeded(terms.seed)
    own, forecaster = part_of(game, rows), jm.Guarded(jm.Minimax(), advice=mode.adviser)
    bounds, ours = start(_bounds, own, key), start(_ours, forecaster, own, table.outcomes[rows], key)
    comparison = Comparison(table, game, rows, rivals_for(table), key)
    results = comparison.beside(_for_all_rows(ours.result(), rows, game, table, mode))
    value, minimax, hedge = bounds.result()
    smaller = float(hedge.mean) if hedge.mean < 0.999 * minimax.mean else None
    played = Played(table, terms, mode, "Guarded minimax", results, value, guarded_bound(minimax), hedge_bound=smaller)
    return _with_overshoot(played, own) if table.loss == "square" else played


def _play_hidden(table: Table, terms: Terms, mode: Mode) -> Played:
    """Play with blank rounds that are part of the game: by `Masked` if it covers the loss, or else by the adviser."""
    game, key, known = game_of(table, mode.delay), seeded(terms.seed), ~np.isnan(table.outcomes)
    bounds, name, bound = start(_bounds, game, key), "Adviser alone", None
    if kinds.counts_mistakes(table) and not mode.delay:
        long = rules.padded(game)
        forecaster = jm.Guarded(jm.Masked(rules.lengthened(known, long.rounds, filler=True)), advice=mode.adviser)
        ours, name = start(_ours, forecaster, long, table.outcomes, key), "Guarded masked"
        if game.is_binary and game.rounds <= EXACT_BY_DEFAULT:
            bound = jm.regret_bound(forecaster, game, key=key)
    else:
        ours = start(_advised, game, table, mode)
    results = Comparison(table, game, np.arange(game.rounds), {}, key).beside(ours.result())
    return Played(table, terms, mode, name, results, bounds.result()[0], bound, hidden=True)


def _play_live(table: Table, terms: Terms, mode: Mode, rows: Rows) -> Played:
    """Feed the table to a `Stream`, so that no forecast depends on a later row. It skips each blank outcome."""
    game, known = game_of(table), ~np.isnan(table.outcomes)
    # The game's own square loss has the range of the whole table, which a new row could move.
    loss = jm.losses.Square() if table.loss == "square" else None if table.loss is None else game.loss
    comparison = Comparison(table, game, rows if len(rows) else np.arange(game.rounds), {}, None)
    feed = functools.partial(streamed, delay=mode.delay, adviser=mode.adviser)
    found = start(feed, table.experts, table.outcomes, loss).result()
    advice = {"probabilities": found.probabilities, "weights": found.weights}
    results = comparison.beside(jm.Decision(found.predictions, known.astype(game.dtype), known, **advice))
    bound = jm.Estimate(*np.array([found.bound, 0]))
    return Played(table, terms, mode, "Guarded stream", results, bound=bound, settled=found.settled)


def _play_tracking(table: Table, terms: Terms, mode: Mode, rows: Rows) -> Played:
    """Play against the best sequence of experts with few switches. The leader is then the best such sequence so far."""
    assert mode.switches is not None
    game, key, outcomes = game_of(table), seeded(terms.seed), table.outcomes[rows]
    jm.classes.Switching(table.experts[:, rows], mode.switches)  # which refuses too many
    # The class is padded here, since `play` leaves a class as it is.
    experts = rules.padded(part_of(game, rows)).experts
    sequences = jm.classes.Switching(experts, min(mode.switches, len(rows) - 1))
    forecaster = jm.Guarded(jm.Minimax(), advice=None if mode.advice == "leader" else mode.adviser)
    best = start(_value_and_best, sequences, rules.lengthened(outcomes.astype(game.dtype), sequences.rounds), key)
    ours = start(_ours, forecaster, rules.as_game(sequences), outcomes, key)
    rivals = {"Fixed share": jm.baselines.FixedShare(), "Follow the leader": jm.baselines.FollowTheLeader()}
    comparison = Comparison(table, game, rows, rivals, key)
    results = comparison.beside(_for_all_rows(ours.result(), rows, game, table, mode))
    value, followed = best.result()
    sequence = start(comparison.score, table.experts[followed[: len(rows)], rows], cheap=True).result()
    return Played(
        table, terms, mode, "Guarded minimax", results, (value, value), guarded_bound(value), sequence=sequence
    )


def finish_buying(known: Answered, buyer: Buyer, mode: Mode, show: Callable[[str], None] = lambda _: None) -> Played:
    """Play a game with bought labels to its end, past any query that has no answer."""
    table, terms = known.table, buyer.terms
    game, key = game_of(table), seeded(terms.seed)
    rivals: dict[str, jm.Forecaster] = {}
    if terms.cost is not None and terms.budget is None:  # none of them can keep to a budget
        rivals = {
            "Label-efficient Hedge": jm.baselines.LabelEfficientHedge(terms.cost),
            "Model Picker": jm.baselines.ModelPicker(),
            "Model Picker, following the leader": jm.baselines.ModelPicker(follow_leader=True),
        }
    comparison, bounds = Comparison(table, game, np.arange(game.rounds), rivals, key), start(_bounds, game, key)
    decisions, standings, bound, blank, price = buyer.finish(table, show)
    results = comparison.beside(decisions)
    played = Played(table, terms, mode, "Guarded label-efficient", results, bounds.result()[0], bound, hidden=True)
    played = _with_overshoot(played, game) if table.loss == "square" else played
    finished = known.skipped >= set(blank.tolist())
    return replace(played, standings=standings, unanswered=blank.tolist(), unanswered_price=price, finished=finished)


def _advised(game: jm.Game, table: Table, mode: Mode) -> jm.Decision:
    known = ~np.isnan(table.outcomes)

    def play(game: jm.Game, named: np.ndarray) -> jm.Decision:
        said, chances = jm.advise(mode.adviser, game, table.outcomes, observed=known & named), known.astype(game.dtype)
        return jm.Decision(said.predictions, chances, known, probabilities=said.probabilities, weights=said.weights)

    return among_named_classes(play, game, table.outcomes)


def _for_all_rows(made: jm.Decision, rows: Rows, game: jm.Game, table: Table, mode: Mode) -> jm.Decision:
    """Add the adviser's forecasts for the rows that were left out of a game."""
    if len(rows) == game.rounds:
        return made
    advised = start(_advised, game, table, mode).result()
    predictions = np.array(advised.prediction)
    predictions[rows] = made.prediction
    return replace(advised, prediction=predictions)


def _with_overshoot(played: Played, game: jm.Game) -> Played:
    """Raise the bound by the most that outcomes outside the loss's range can add to the regret."""
    low, high, rows = float(game.loss.low), float(game.loss.high), played.results.rows  # type: ignore[arg-type]
    outcomes, predictions = played.table.outcomes[rows].astype(game.dtype), played.results.decisions.prediction[rows]
    outcomes = np.nan_to_num(outcomes, nan=low)  # the guarantee says that unseen ones must lie in the range
    outside, extra = int(np.count_nonzero((outcomes < low) | (outcomes > high))), 0.0
    if outside:
        long = rules.padded(game._replace(delay=0))
        extra = float(overshoot(long, *(rules.lengthened(each, long.rounds) for each in (predictions, outcomes))))
    assert played.bound is not None
    bound = jm.Estimate(played.bound.mean + extra, played.bound.stderr)
    return replace(played, bound=bound, span=(low, high), outside=outside, overshoot=extra)


def _bounds(game: jm.Game, key: Any) -> tuple[Any, jm.Estimate, jm.Estimate]:
    """Bound the game's value on both sides, and the regrets of `Minimax` and of Hedge, which may be the smaller."""
    if not game.is_binary or game.delay:
        game, unit = rules.in_own_unit(game)
        power, table = 2 if isinstance(game.loss, jm.losses.Square) else 1, np.asarray(game.experts)
        if not game.loss.outcome_count and np.nanmax(table) - np.nanmin(table) < _NARROW:
            table = (table - np.nanmin(table)).astype(np.float32)
            game = game._replace(
                experts=jax.device_put(table), loss=game.loss._replace(low=None, high=None).for_table(table)
            )
        return jax.tree.map(lambda part: np.asarray(part) * unit**power, _general_bounds(rules.padded(game), key))
    exact = game.rounds <= np.log2(PLAYOUTS)
    value = _binary_value((game if exact else rules.padded(game)).experts, key, exact=bool(exact))
    return (value, value), value, value


@functools.partial(executables.jit, cheap=True)
def _binary_value(table: jax.Array, key: Any, *, exact: bool) -> jm.Estimate:
    return jm.game_value(table, key=key, playouts=jm.Exact() if exact else PLAYOUTS)


@executables.jit
def _general_bounds(game: jm.Game, key: Any) -> tuple[Any, jm.Estimate, jm.Estimate]:
    minimax, hedge = (jm.regret_bound(each, game, key=key) for each in (jm.Minimax(), jm.baselines.Hedge()))
    return tuple(jm.value_bounds(game, key=key)), minimax, hedge


@executables.jit
def _value_and_best(sequences: jm.classes.Switching, outcomes: jax.Array, key: Any) -> tuple[jm.Estimate, jax.Array]:
    return jm.regret_bound(jm.Minimax(), sequences, key=key), sequences.best_sequence(outcomes)
