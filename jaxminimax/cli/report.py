"""A played table in plain words: the answer, then the guarantee, then the comparisons."""

import math

import numpy as np

from jaxminimax.cli.terminal import figure, say, show_json, show_table, significant, with_error
from jaxminimax.labelling.buyer import unspent
from jaxminimax.reports.fields import Fields, fields, gives_probabilities, headline, uneven_coverage
from jaxminimax.reports.mode import units_of
from jaxminimax.reports.played import Played, Score
from jaxminimax.tables import Table, kinds
from jaxminimax.tables.answers import id_of
from jaxminimax.tables.sheet import counted, listed

SHOWN = 10
_NAMED = 3


def show(played: Played, as_json: bool) -> None:
    found = fields(played)
    if as_json:
        show_json(found)
        return
    say(f"{counted(found['experts'], 'expert')}, {counted(found['rounds'], 'round')}.")
    say(f"Experts: {listed(played.table.names, 6)}.")
    for paragraph in filter(None, [_forecasts(played, found), _answer(played, found), _guarantee(played, found)]):
        print()
        say(*paragraph)
    remarks = [*_cautions(played, found), *_small_print(played, found)]
    if found["baselines"]:
        _show_forecasters(played, found)
    elif remarks or found["standings"]:
        print()
    if found["standings"]:
        _show_standings(found)
    if remarks:
        say(*remarks)


def show_standings(played: Played) -> None:
    """The standings alone, of a game that may be unfinished."""
    if (found := fields(played))["standings"]:
        _show_standings(found)
    else:
        say("There are no standings before the first answer.")


def _plain_name(table: Table) -> str:
    return "vote" if kinds.counts_mistakes(table) else "mean"


def _forecasts(played: Played, found: Fields) -> list[str]:
    """Today's forecast, which is what a live run is for."""
    table, waiting = played.table, found["forecasts"] or []
    said = [f"Forecast for {table.ids.name} {row['id']}: {_forecast(table, row)}." for row in waiting]
    if len(said) > SHOWN:
        said = [f"{len(said):,} rounds await their outcomes: --output lists them all.", said[-1]]
    if played.settled is not None and not played.settled.all():
        first = int(played.settled.argmin())
        late = id_of(table, first - played.mode.delay - 1)
        said.append(
            f"Forecasts from {table.ids.name} {id_of(table, first)} on are not final, as they will change if the "
            f"blank outcome of {late} is filled in. If outcomes always come late, say by how many rows with --delay."
        )
    return said


def _forecast(table: Table, row: Fields) -> str:
    if not table.class_names:
        return _number(table, row["prediction"], 6)
    said, chances = (
        each if isinstance(each, dict) else dict(zip(table.class_names, (1 - each, each), strict=True))
        for each in (row["prediction"], row.get("probability", row["prediction"]))
    )
    likeliest = sorted(said, key=lambda name: -said[name])
    if kinds.counts_mistakes(table):
        return f"{likeliest[0]} (probability {chances[likeliest[0]]:.1%})"
    if not isinstance(row["prediction"], dict):
        return f"a {row['prediction']:.1%} chance of {table.class_names[1]}"
    return ", ".join(f"{name} ({said[name]:.1%})" for name in likeliest[:_NAMED] if said[name] >= 0.0005)


def _answer(played: Played, found: Fields) -> list[str]:
    table, score, shown = played.table, found["score"], headline(played)
    known, blank = score["rounds"], found["rounds"] - score["rounds"]
    if not known:
        return ["No outcome is known, so there is no score yet.", *_purchase(played, found)]
    ours, best, plain = (_shown(played, found, shown[who]) for who in ("ours", "best_expert", "plain"))
    tied = shown["best_experts"]
    who = f"The best expert in hindsight, {tied[0]}, has {best}"
    if len(tied) > 1:
        names = [*tied[:_NAMED], *([counted(len(tied) - _NAMED, "other")] if len(tied) > _NAMED else [])]
        who = f"The best experts in hindsight, {', '.join(names[:-1])} and {names[-1]}, tie at {best}"
    name = score["name"] + (f" at level {table.level:g}" if table.level is not None else "")
    among = "the experts" if table.gaps is None else "those who answered"
    where = f" on the {counted(known, 'round')} with an outcome" if blank else ""
    said = [
        f"Our {name} is {ours}{where}{'' if kinds.counts_mistakes(table) else ' (lower is better)'}.",
        f"{who}, and the plain {_plain_name(table)} of {among} has {plain}.",
    ]
    if played.sequence is not None:
        reached = _shown(played, found, units_of(table).of(played.sequence.rounded_loss, known))
        switches = f"{found['switches']:,} {'switch' if found['switches'] == 1 else 'switches'}"
        said.append(f"The best sequence of experts with at most {switches} has {reached}.")
    if blank and not played.terms.buys and not played.mode.live:
        said.append(f"{blank:,} of the outcomes are blank, and --output gives a best guess for each.")
    return said + _purchase(played, found)


def _purchase(played: Played, found: Fields) -> list[str]:
    if not played.terms.buys:
        return []
    labels, known = found["labels"], found["score"]["rounds"]
    bought = f"We bought {counted(labels, 'label')}"
    bought += "" if found["budget"] is None else f" of a budget of {found['budget']:,}"
    bought += f", for {figure(found['cost'] * labels)}." if found["cost"] else "."
    said = [bought, *unspent(played.table, played.terms, labels + found["unanswered"])]
    if 0 < known < found["rounds"]:
        said.insert(0, "Labels are bought where the experts disagree, so these scores are not the whole table's.")
    return said


def _show_forecasters(played: Played, found: Fields) -> None:
    results, units, cost = played.results, units_of(played.table), found["cost"]
    everyone = {f"Ours ({found['forecaster'].lower()}, {found['advice']} advice)": results.ours}
    if cost is None:
        best = results.experts.argmin()
        everyone["Best expert"] = Score(results.experts[best], 0, 0, 0, results.rounded_experts[best])
        everyone[f"Plain {_plain_name(played.table)}"] = results.plain
    rows = []
    for name, score in (everyone | results.baselines).items():
        regret = score.regret if played.sequence is None else score.loss - played.sequence.loss
        totals = [figure(score.loss), figure(regret)]
        if cost is not None:
            totals = [figure(regret), f"{score.labels:,}", figure(regret + cost * score.labels)]
        rows.append([name, _shown(played, found, units.of(score.rounded_loss, found["score"]["rounds"])), *totals])
    header = [_capital(units.total), "Regret"] if cost is None else ["Regret", "Labels", "Regret + cost"]
    show_table(["Forecaster", _capital(units.score), *header], rows)


def _capital(words: str) -> str:
    return words[0].upper() + words[1:]


def _cautions(played: Played, found: Fields) -> list[str]:
    """Point out comparisons that could mislead."""
    table, said = played.table, []
    if coverage := uneven_coverage(table):
        gap = "wrong" if table.experts.dtype.kind == "i" else "the others' mean" if table.loss else "a guess"
        said.append(
            f"Coverage is uneven: experts answered from {coverage[0]:,} to {coverage[1]:,} rounds, and a gap counts "
            f"as {gap}, so coverage may decide who is best more than skill does."
        )
    if gives_probabilities(table):
        said.append(
            "These experts give probabilities. Accuracy is that of the likeliest answer, but the guarantee counts the "
            "mistakes of answers drawn by those probabilities"
            + (f", of which {found['best_experts'][0]} makes the fewest." if found["best_experts"] else ".")
        )
        said.append("To score the probabilities themselves, pass --loss brier or --loss log.")
    if found["best_loss"] == math.inf:
        said.append("Every expert gave some outcome no chance, which is an infinite log loss: try --loss brier.")
    return said


def _show_standings(found: Fields) -> None:
    running = [expert for expert in found["standings"] if expert["in_the_running"]]
    verdict = "No other expert is still in the running, so more labels are unlikely to change that."
    if len(running) > 1:
        verdict = f"{len(running):,} of the {found['experts']:,} experts are still in the running"
        verdict += f", and these are the first {SHOWN}." if len(running) > SHOWN else "."
    say(
        f"Standings. By the labels bought, {found['best']} leads.",
        verdict,
        "As a rule of thumb, an expert is out when it is behind by more than two standard errors, plus what the",
        "rounds with no chance of a label, or no answer, could change (unseen).",
    )
    rows = [
        [
            expert["name"],
            "leads" if expert["name"] == found["best"] else with_error(expert["behind"], expert["stderr"]),
            figure(expert["unseen"]),
            "yes" if expert["in_the_running"] else "no",
        ]
        for expert in (running if len(running) > 1 else found["standings"][:2])[:SHOWN]
    ]
    show_table(["Expert", "Estimated loss behind", "Unseen", "In the running"], rows)


def _shown(played: Played, found: Fields, score: float) -> str:
    """A score, with digits enough to tell ours from the best expert's and the plain mean's."""
    if kinds.counts_mistakes(played.table):
        return f"{score:.2%}"
    scores = {found["score"][who] for who in ("ours", "best_expert", "plain")}
    enough = (digits for digits in (4, 5, 6) if len({significant(each, digits) for each in scores}) == len(scores))
    return significant(score, next(enough, 4))


def _number(table: Table, value: float, digits: int) -> str:
    """Show a real number, with more digits where the table's level is far above its spread."""
    level = abs(value) / (np.nanstd(table.experts) or math.inf)
    return significant(value, int(np.clip(3 + np.log10(max(level, 1)), digits, 15)))


def _estimate(found: Fields, name: str) -> str:
    return figure(found[name]) if 0 < found[name] < 0.01 else with_error(found[name], found[f"{name}_stderr"])


def _guarantee(played: Played, found: Fields) -> list[str]:
    """State the bound beside the regret, and then whatever has been added to the bound."""
    table, regret, said = played.table, found["regret"], []
    rival = "the best expert" if played.sequence is None else "that sequence"
    mistakes = kinds.counts_mistakes(table)
    meaning = f"our {units_of(table).total} less {rival}'s"
    worst = f"at most {figure(found['certified_regret'])}"
    if played.mode.live and not found["labels"]:
        return []
    if found["bound"] is None:
        return [f"Guarantee: whatever the blank outcomes are, our regret ({meaning}) is {worst}, the certified regret."]
    costs = f" plus label costs ({found['cost']:g} a label)" if found["cost"] else ""
    # Under a 0-1 loss an answer is drawn by its chance, and long games are played on sampled futures.
    bound = figure(found["bound"]) + (" in expectation" if mistakes else "")
    here = f", and here it is {figure(found['total'])}" if math.isfinite(found["total"]) else ""
    outcomes = "these outcomes" if found["outside_range"] else "any outcomes"
    if played.span and not found["outside_range"]:
        outcomes += f" from {_number(table, played.span[0], 4)} to {_number(table, played.span[1], 4)}"
    if played.mode.live:
        outcomes = "the rounds so far" if table.loss == "square" else "any outcomes of the rounds so far"
    said.append(f"Guarantee: on {outcomes}, our regret ({meaning}){costs} is at most {bound}{here}.")
    if found["outside_range"] and played.span:
        low, high = (_number(table, end, 4) for end in played.span)
        said.append(
            f"The bound includes {figure(found['outside_range_adds'])} for "
            f"{counted(found['outside_range'], 'outcome')} outside the experts' range of {low} to {high}."
        )
    if found["unanswered"]:
        said.append(
            f"The bound includes {figure(found['unanswered_adds'])} for {counted(found['unanswered'], 'wanted row')} "
            "with no answer: each is counted at its worst, for all the rows that it stands for."
        )
    if played.hidden and math.isnan(regret):
        said.append(
            f"The regret here is unknown. Whatever the unseen outcomes are, it is {worst}, the certified regret."
        )
    elif not played.hidden and not played.mode.live and found["labels"] < found["rounds"]:
        said.append("It covers the rounds with an outcome. The others have the adviser's forecast, with no guard.")
    return said


def _small_print(played: Played, found: Fields) -> list[str]:
    """Compare the bound with the best possible, and say what it assumes."""
    said, units, rounds = [], units_of(played.table), found["score"]["rounds"]
    if found["bound"] is not None and math.isfinite(found["regret"]) and not played.terms.buys:
        worst = max(units.of(found["loss"] - found["regret"] + found["bound"], rounds), 0)
        name = "expected accuracy" if kinds.counts_mistakes(played.table) else units.score
        said.append(f"With a regret as large as the bound, our {name} would be {_shown(played, found, worst)}.")
    if found["game_value_lower"] is not None:
        known = found["game_value"] is not None
        lower, upper = _estimate(found, "game_value_lower"), _estimate(found, "game_value_upper")
        value = upper if known else f"between {lower} and {upper}" if found["game_value_lower"] else f"at most {upper}"
        seeing = " even with every outcome seen" if played.hidden else ""
        said.append(f"The least regret that any forecaster can guarantee{seeing}, the game value, is {value}.")
    if found["hedge_bound"] is not None:
        said.append(f"On this table Hedge has a smaller bound than ours: {figure(found['hedge_bound'])}.")
    if found["bound"] is not None and found["bound_stderr"]:
        said.append(
            f"Our bound, {_estimate(found, 'bound')}, is for outcomes that are fixed in "
            "advance, and one run may exceed it."
        )
    return said
