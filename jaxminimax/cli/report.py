"""A played table in plain words: the answer, then the guarantee, then the comparisons."""

import math
from typing import Any

import numpy as np

from jaxminimax.cli.terminal import figure, say, show_json, show_table, significant, with_error
from jaxminimax.labelling.buyer import unspent
from jaxminimax.reports.fields import (
    Fields,
    fields,
    gives_probabilities,
    headline,
    knowledge,
    open_rows,
    uneven_coverage,
)
from jaxminimax.reports.mode import units_of
from jaxminimax.reports.played import Played
from jaxminimax.reports.preparing import row_name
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
    counts = [counted(found["experts"], "expert"), counted(found["rounds"], "round")]
    counts += [counted(found["dates"], "date"), f"{found['series']:,} series"] if found["dates"] else []
    counts += [counted(len(found["levels"]), "level")] if found["levels"] else []
    say(f"{', '.join(counts)}.", knowledge(played) or "")
    say(f"Experts: {listed(played.table.names, 6)}.")
    for number, line in enumerate(_forecasts(played, found)):
        if not number:
            print()
        say(line)
    for paragraph in filter(None, [_answer(played, found), _guarantee(played, found)]):
        print()
        say(*paragraph)
    remarks = [*_cautions(played, found), *_small_print(played, found)]
    if found["baselines"] or (played.dated and found["score"]["rounds"]):
        _show_forecasters(played, found)
        if played.dated:
            _show_panel(played, found)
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
    table, waiting, said = played.table, found["forecasts"] or [], []
    if len(waiting) > SHOWN:
        said.append(f"{len(waiting):,} rounds await their outcomes: --output lists them all.")
    for row, forecast in list(zip(open_rows(played), waiting, strict=False))[-1 if said else 0 :]:
        said.append(f"Forecast for {row_name(table, row)}: {_forecast(table, forecast)}.")
    if played.settled is not None and played.mode.live and not played.settled.all():
        first = int(played.settled.argmin())
        late = "an earlier date" if played.dated else id_of(table, first - played.mode.delay - 1)
        said.append(
            f"Forecasts from {row_name(table, first)} on are not final, as they will change if the blank outcome of "
            f"{late} is filled in. If outcomes always come late, say by how "
            + ("long with --lag." if played.dated else "many rows with --delay.")
        )
    return said


def _forecast(table: Table, row: Fields) -> str:
    if table.levels:
        shown = dict.fromkeys(list(row["prediction"])[k] for k in (0, len(table.levels) // 2, -1))
        return ", ".join(f"{_number(table, row['prediction'][level], 4)} at level {level}" for level in shown)
    if not table.class_names:
        ends = [_number(table, row[end], 6) for end in ("lower", "upper") if math.isfinite(row.get(end, math.nan))]
        return _number(table, row["prediction"], 6) + (f", from {ends[0]} to {ends[1]}" if ends else "")

    def by_class(each: Any) -> dict[str, float]:
        return each if isinstance(each, dict) else dict(zip(table.class_names, (1 - each, each), strict=True))

    said, chances = by_class(row["prediction"]), by_class(row.get("probability", row["prediction"]))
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
    if played.results.median is not None:
        said.append(f"Their median has {_shown(played, found, score['median'])}.")
    if table.levels:
        said.append(f"Our weighted interval score (WIS) is {significant(found['wis'])}.")
    if played.radii is not None:
        held = "no outcome yet" if found["coverage"] is None else f"{found['coverage']:.1%} of the outcomes"
        said.append(f"Our {found['interval']:g}% intervals have covered {held}.")
    if stale := np.count_nonzero(~np.isnan(table.outcomes)) - known:
        said.append(f"No score counts the {counted(int(stale), 'row')} issued after the outcome was known.")
    if played.sequence is not None:
        reached = _shown(played, found, units_of(table).of(played.sequence.rounded_loss, known))
        switches = f"{found['switches']:,} {'switch' if found['switches'] == 1 else 'switches'}"
        said.append(f"The best sequence of experts with at most {switches} has {reached}.")
    if blank and not played.terms.buys and played.settled is None:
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
        everyone |= {"Best expert": results.best, f"Plain {_plain_name(played.table)}": results.plain}
        everyone |= {"Plain median": results.median} if results.median else {}
    rows = []
    for name, score in (everyone | results.baselines).items():
        regret = score.regret if played.sequence is None else score.loss - played.sequence.loss
        totals = [figure(score.loss), figure(regret)]
        if cost is not None:
            totals = [figure(regret), f"{score.labels:,}", figure(regret + cost * score.labels)]
        rows.append([name, _shown(played, found, units.of(score.rounded_loss, found["score"]["rounds"])), *totals])
    header = [_capital(units.total), "Regret"] if cost is None else ["Regret", "Labels", "Regret + cost"]
    show_table(["Forecaster", _capital(units.score), *header], rows)


def _show_panel(played: Played, found: Fields) -> None:
    """Show the scores by horizon and for the worst series, and the experts' latest weights."""
    name, who = found["score"]["name"], ("ours", "median", "plain", "best_expert")
    in_days = (
        played.panel and played.panel.dates.dtype.kind == "M" and "horizon" not in map(str.lower, played.table.keys)
    )
    for kind, most, title in (
        ("horizon", 2 * SHOWN, f"The {name} by horizon{', in days' if in_days else ''}:"),
        ("series", SHOWN // 2, f"The {name} in the series where we do worst beside the plain median:"),
    ):
        if len(groups := found[f"by_{kind}"] or []) > 1:
            groups = groups[:: -(-len(groups) // most)] if kind == "horizon" else groups[:most]
            rows = [
                [row[kind] if kind == "series" else f"{row[kind]:g}", f"{row['rounds']:,}"]
                + [significant(row[each]) for each in who]
                for row in groups
            ]
            say(title)
            show_table([_capital(kind), "Rounds", "Ours", "Median", "Mean", "Best expert"], rows)
    if found["weights"] is None:
        return
    scores, weights = headline(played)["experts"], sorted(found["weights"].items(), key=lambda item: -item[1])
    more = f" The file of --weights has all {len(weights):,}." if len(weights) > 2 * SHOWN else ""
    say(f"The experts' weights on the latest day, averaged over its rows.{more}")
    rows = [[each, f"{weight:z.1%}", _shown(played, found, scores[each])] for each, weight in weights[: 2 * SHOWN]]
    show_table(["Expert", "Weight", _capital(name)], rows)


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
    if played.settled is not None and not found["labels"]:
        return []
    if found["bound"] is None:
        return [f"Guarantee: whatever the blank outcomes are, our regret ({meaning}) is {worst}, the certified regret."]
    costs = f" plus label costs ({found['cost']:g} a label)" if found["cost"] else ""
    # Under a 0-1 loss an answer is drawn by its chance, and long games are played on sampled futures.
    bound = figure(found["bound"]) + (" in expectation" if mistakes or played.terms.buys else "")
    here = f", and here it is {figure(found['total'])}" if math.isfinite(found["total"]) else ""
    outcomes = "these outcomes" if found["outside_range"] else "any outcomes"
    if played.span and not found["outside_range"]:
        outcomes += f" from {_number(table, played.span[0], 4)} to {_number(table, played.span[1], 4)}"
    elif played.span and math.isnan(regret):
        outcomes += ", if the unseen ones lie in the experts' range"
    if played.mode.live:
        outcomes = "the rounds so far" if table.loss == "square" else "any outcomes of the rounds so far"
    if played.dated:
        outcomes, bound = "the rounds so far", figure(found["bound"])
    said.append(f"Guarantee: on {outcomes}, our regret ({meaning}){costs} is at most {bound}{here}.")
    if found["total"] > found["bound"] + 1e-6 * found["loss"] and (mistakes or played.terms.buys):
        chance = "labels are bought at random" if played.terms.buys else "forecasts come from random playouts"
        said.append(f"This run is over the bound. That can happen, as {chance}: the bound is on the mean over seeds.")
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
    elif not played.hidden and played.settled is None and found["labels"] < found["rounds"]:
        said.append("It covers the rounds with an outcome. The others have the adviser's forecast, with no guard.")
    return said


def _small_print(played: Played, found: Fields) -> list[str]:
    """Compare the bound with the best possible, and say what it assumes."""
    said, units, rounds = [], units_of(played.table), found["score"]["rounds"]
    if found["bound"] is not None and math.isfinite(found["regret"]) and not played.terms.buys:
        worst = max(units.of(found["loss"] - found["regret"] + found["bound"], rounds), 0)
        name = "expected accuracy" if kinds.counts_mistakes(played.table) else units.score
        said.append(f"With a regret as large as the bound, our {name} would be {_shown(played, found, worst)}.")
        if found["bound"] > max(found["best_loss"], found["plain_loss"] - found["best_loss"]) > 0:
            one = ", and promises nothing for one series" if (found["series"] or 0) > 1 else ""
            said.append(
                f"So here the guarantee is too loose to matter: it only insures the total against disaster{one}."
            )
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
