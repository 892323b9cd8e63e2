"""Play a table with every outcome that it has, knowing all its predictions in advance."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool

import jaxminimax as jm
from jaxminimax.game import padding
from jaxminimax.game.regret import overshoot
from jaxminimax.labelling import kinds
from jaxminimax.labelling.buyer import guarded_bound
from jaxminimax.labelling.stamps import Terms
from jaxminimax.reports import promises
from jaxminimax.reports.mode import Mode
from jaxminimax.reports.played import Field, Played, decisions_of, game_of, long_enough, part_of
from jaxminimax.reports.programs import side_by_side
from jaxminimax.tables import Table
from jaxminimax.values.methods import EXACT_BY_DEFAULT


def play_whole(table: Table, terms: Terms, mode: Mode) -> Played:
    """A blank round is hidden if `Masked` covers the game. Otherwise it is left out, and gets the advice alone."""
    game, key, known = game_of(table, mode.delay), jax.random.key(terms.seed), ~np.isnan(table.outcomes)
    if not known.all() and (not known.any() or (kinds.counts_mistakes(table) and not mode.delay)):
        return _with_hidden_rounds(table, terms, mode, game, key)
    own = game if known.all() else part_of(game, known)
    forecaster = jm.Guarded(jm.Minimax(), advice=mode.adviser)
    with side_by_side() as start:
        ours = start(decisions_of, [forecaster], *long_enough([forecaster], own, table.outcomes[known]), key)
        promised, field = promises.started(start, own, key), Field(start, table, game, _rivals(table), key)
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
    forecaster = jm.Guarded(jm.Masked(padding.lengthened(known, long.rounds, filler=True)), advice=mode.adviser)
    with side_by_side() as start:
        ours = start(decisions_of, [forecaster], long, outcomes, key) if masks else None
        promised, field = promises.started(start, game, key), Field(start, table, game, {}, key)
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
        long = padding.padded(game._replace(delay=0))
        per_round = (padding.lengthened(each, long.rounds) for each in (played.results.decisions.prediction, outcomes))
        extra = float(overshoot(long, *per_round))
    assert played.bound is not None
    bound = jm.Estimate(played.bound.mean + extra, played.bound.stderr)
    return replace(played, bound=bound, span=(low, high), outside=outside, overshoot=extra)
