"""The best sound method for a game."""

from jaxminimax.forecasters.potentials.aggregating import Aggregating
from jaxminimax.forecasters.potentials.potential import Potential
from jaxminimax.forecasters.potentials.ranking import Ranking
from jaxminimax.forecasters.potentials.soft import Soft
from jaxminimax.forecasters.potentials.solving import Solving
from jaxminimax.game.rules import Game
from jaxminimax.values import bounds
from jaxminimax.values.playouts import Exact, PlayoutsInput


def method_for(game: Game, playouts: PlayoutsInput, default_count: int, fresh: bool = False) -> Potential:
    """Exact if the game is short. Only ranking playouts use a count, and they keep it in a short game too."""
    loss, count = game.loss, bounds.as_count(playouts, game, default_count)
    samples = not loss.linearised and loss.mixability is None
    if bounds.is_solved(game, playouts) and (playouts is None or isinstance(playouts, Exact) or not samples):
        return Solving()
    return Ranking(count, fresh) if samples else Soft() if loss.linearised else Aggregating()
