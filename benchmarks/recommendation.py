"""Forecasters beside item popularity and nearest neighbours, on any file of `user,item,rating`."""

import argparse

import jax
import pandas as pd

import jaxminimax as jm


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ratings", nargs="?", help="the file; without one, ratings are generated")
    parser.add_argument("--liked", type=float, help="the least rating that counts as a like")
    parser.add_argument("--costs", type=float, nargs="+", default=[0.0, 0.1, 0.3])
    parser.add_argument("--neighbours", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--orders", type=int, help="play only the one game of all ratings, in so many orders")
    given = parser.parse_args()

    ratings = jm.tables.read_ratings(given.ratings or jm.experiments.example_ratings())
    if given.orders:
        keys, options = map(jax.random.key, range(given.orders)), {"liked": given.liked, "costs": 0, "users": 1}
        games = pd.concat(jm.experiments.compare_recommenders(ratings, key=key, **options).together for key in keys)
        print(games.groupby("method", sort=False)[["mistakes", "regret", "bound"]].agg(["mean", "sem"]).round(1))
        return
    found = jm.experiments.compare_recommenders(
        ratings, key=jax.random.key(given.seed), liked=given.liked, costs=given.costs, neighbours=given.neighbours
    )
    print(f"{ratings}, {found}, {found.games['items'].mean():.1f} items a user")
    print(found.table.round(2).to_string(index=False))
    print(found.together.round(3).to_string(index=False))


if __name__ == "__main__":
    main()
