"""A played table in plain words: the answer, then the guarantee, then the comparisons."""

import math

from jaxminimax.cli.terminal import figure, say, show_json, show_table, significant, with_error
from jaxminimax.labelling.buyer import unspent
from jaxminimax.reports.fields import Fields, fields, gives_probabilities, rounded_best, uneven_coverage
from jaxminimax.reports.mode import units_of
from jaxminimax.reports.played import Played
from jaxminimax.tables import Table, kinds
from jaxminimax.tables.answers import id_of
from jaxminimax.tables.sheet import counted

SHOWN = 10
_NAMED = 3


def show(played: Played, as_json: bool) -> None:
    found = fields(played)
    if as_json:
        show_json(found)
        return
    say(f"{counted(found['experts'], 'expert')}, {counted(found['rounds'], 'round')}.")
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
    said = [f"Forecast for {table.ids.name} {row['id']}: {_forecast(table, row['prediction'])}." for row in waiting]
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


def _forecast(table: Table, prediction: float | dict[str, float]) -> str:
    if isinstance(prediction, dict):
        likeliest = sorted(prediction.items(), key=lambda item: -item[1])[:_NAMED]
        chances = [f"{name} ({chance:.1%})" for name, chance in likeliest if chance >= 0.0005]
        return likeliest[0][0] if len(chances) == 1 and kinds.counts_mistakes(table) else ", ".join(chances)
    if not table.class_names:
        return significant(prediction, 6)
    if table.loss is not None:
        return f"a {prediction:.1%} chance of {table.class_names[1]}"
    sure = min(prediction, 1 - prediction) < 0.0005
    names = table.class_names
    return names[round(prediction)] if sure else f"answer {names[1]} with chance {prediction:.1%}"


def _answer(played: Played, found: Fields) -> list[str]:
    table, score, tied = played.table, found["score"], found["best_experts"]
    known, blank = score["rounds"], found["rounds"] - score["rounds"]
    if not known:
        return ["No outcome is known, so there is no score yet.", *_purchase(played, found)]
    ours, best, plain = (_shown(played, found, score[who]) for who in ("ours", "best_expert", "plain"))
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
    if played.sequence_loss is not None:
        reached = _shown(played, found, units_of(table).of(played.sequence_loss, known))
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
    table, units, rounds = played.table, units_of(played.table), found["score"]["rounds"]
    ours = f"Ours ({found['forecaster'].lower()}, {found['advice']} advice)"
    header, keys = [_capital(units.total), "Regret"], ["loss", "regret"]
    everyone = {ours: found} | found["baselines"]
    if found["cost"] is not None:
        header, keys = ["Regret", "Labels", "Regret + cost"], ["regret", "labels", "total"]
    else:
        least = found["loss"] - found["regret"] if played.sequence_loss is not None else found["best_loss"]
        others = {"Best expert": found["best_loss"], f"Plain {_plain_name(table)}": found["plain_loss"]}
        plain = {name: {"loss": loss, "regret": loss - least if loss != least else 0} for name, loss in others.items()}
        everyone = {ours: found} | plain | everyone
    rows = [
        [name, _shown(played, found, units.of(scores["loss"], rounds))]
        + [f"{scores[key]:,}" if key == "labels" else figure(scores[key]) for key in keys]
        for name, scores in everyone.items()
    ]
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
        said.append("These experts give probabilities, and each is scored as if it drew its answers by them.")
        if found["score"]["rounds"]:
            said.append(f"Always giving its likeliest answer, the best would have {rounded_best(table):.2%}.")
        said.append("A forecast here is the chance of giving an answer, not a probability of the outcome.")
        said.append("For probabilities, pass --loss brier or --loss log.")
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


def _guarantee(played: Played, found: Fields) -> list[str]:
    """State the bound beside the regret, and then whatever has been added to the bound."""
    table, regret, said = played.table, found["regret"], []
    rival = "the best expert" if played.sequence_loss is None else "that sequence"
    mistakes = kinds.counts_mistakes(table)
    meaning = f"our mistakes less those of {rival}" if mistakes else f"our {units_of(table).total} less {rival}'s"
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
        outcomes += f" from {significant(played.span[0])} to {significant(played.span[1])}"
    if played.mode.live:
        outcomes = "the rounds so far" if table.loss == "square" else "any outcomes of the rounds so far"
    said.append(f"Guarantee: on {outcomes}, our regret ({meaning}){costs} is at most {bound}{here}.")
    if found["outside_range"] and played.span:
        low, high = map(significant, played.span)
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
        said.append(f"With a regret as large as the bound, our {units.score} would be {_shown(played, found, worst)}.")
    if found["game_value_lower"] is not None:
        known = found["game_value"] is not None
        lower, upper = (
            with_error(found[name], found[f"{name}_stderr"]) for name in ("game_value_lower", "game_value_upper")
        )
        value = upper if known else f"between {lower} and {upper}" if found["game_value_lower"] else f"at most {upper}"
        seeing = " even with every outcome seen" if played.hidden else ""
        said.append(f"The least regret that any forecaster can guarantee{seeing}, the game value, is {value}.")
    if found["hedge_bound"] is not None:
        said.append(f"On this table Hedge has a smaller bound than ours: {figure(found['hedge_bound'])}.")
    if found["bound"] is not None and found["bound_stderr"]:
        said.append(
            f"Our bound, {with_error(found['bound'], found['bound_stderr'])}, is for outcomes that are fixed in "
            "advance, and one run may exceed it."
        )
    return said
