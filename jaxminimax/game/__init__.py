"""The rules of a game, and the regret of any predictions in it."""
