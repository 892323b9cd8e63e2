"""Draw how regret + cost × labels grows with the length of the game, with fitted exponents beside theory's.

Run: python benchmarks/growth.py [--output growth.png] [--folder FOLDER]
"""

import argparse
from pathlib import Path

import jax
import pandas as pd
from matplotlib.figure import Figure
from timing import hardware

import jaxminimax as jm

COST = 0.3
# Long games take longer, so there are fewer of them.
GAMES = {10**3: 256, 10**4: 64, 10**5: 16, 10**6: 4}
FORECASTERS = {
    f"Threshold, cost {COST}": jm.Threshold(COST),
    f"LabelEfficient, cost {COST}": jm.LabelEfficient(COST),
    "Minimax, free labels": jm.Minimax(),
}
# For each forecaster: the exponent in theory, as text and as a number, and a marker and a colour.
LOOKS = [("1", 1, "^", "#c8553d"), ("2/3", 2 / 3, "s", "#2a7f9e"), ("1/2", 1 / 2, "o", "#222222")]


def play(rounds: int, folder: Path | None) -> jm.studies.Results:
    experts, adversary = jm.studies.Generated("constant", 2, rounds), jm.adversaries.Planted(1, 0.1)
    study = jm.studies.Study(experts, FORECASTERS, adversary, games=GAMES[rounds], key=jax.random.key(0))
    return study.run(folder and folder / str(rounds))


def draw(table: pd.DataFrame, fits: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(8, 4.6), layout="constrained")
    axes = figure.subplots()
    for name, (theory, exponent, marker, colour) in zip(FORECASTERS, LOOKS, strict=True):
        rows, fit = table[table["forecaster"] == name], fits.set_index("forecaster").loc[name]
        rounds, means = rows["rounds"].to_numpy(float), rows["total_mean"].to_numpy()
        points = axes.errorbar(rounds, means, 2 * rows["total_stderr"], marker=marker, color=colour, capsize=3)
        (slope,) = axes.plot(rounds, means[0] * (rounds / rounds[0]) ** exponent, "--", color="0.5", linewidth=1)
        text = f"{name}\nfitted {fit['exponent']:.3f} ± {fit['stderr']:.1g}\ntheory {theory}"
        axes.annotate(text, (1, means[-1]), (8, 0), ("axes fraction", "data"), "offset points", va="center")
    axes.legend([points, slope], ["mean ± 2 standard errors", "theory's exponent, from the first point"], frameon=False)
    axes.set(xscale="log", yscale="log", xlabel="rounds T", ylabel="regret + cost × labels")
    axes.set_title("Constant experts 0 and 1, against Planted(1, 0.1)")
    axes.grid(color="0.92")
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("growth.png"))
    parser.add_argument("--folder", type=Path, help="save the games here, so that a second run resumes")
    options = parser.parse_args()
    options.output.parent.mkdir(parents=True, exist_ok=True)

    parts = [play(rounds, options.folder) for rounds in GAMES]
    table, games = pd.concat(part.table for part in parts), pd.concat(part.games for part in parts)
    fits = jm.studies.Results(table, games, ()).exponents()
    columns = ["forecaster", "rounds", "games", "labels_mean", "total_mean", "total_stderr", "bound", "bound_stderr"]
    print(table[columns].to_string(index=False, float_format="{:.1f}".format))
    print(fits[["forecaster", "exponent", "stderr"]].to_string(index=False, float_format="{:.4f}".format))
    draw(table, fits).savefig(options.output, dpi=130)
    print(hardware())


if __name__ == "__main__":
    main()
