"""Which games the forecaster covers."""

from jaxminimax.forecasters.label_efficient.binary import Signs
from jaxminimax.forecasters.label_efficient.classes import Ranks
from jaxminimax.forecasters.label_efficient.members import Members
from jaxminimax.forecasters.label_efficient.playouts import Kind
from jaxminimax.game import rules
from jaxminimax.game.rules import Game
from jaxminimax.losses.categorical import ZeroOne


def kind_of(game: Game) -> Kind:
    """The playouts that suit a game. It raises for a loss that has none."""
    if game.is_class:
        return Members(game)
    if game.is_binary:
        return Signs(game)
    if isinstance(game.loss, ZeroOne):
        return Ranks(game)
    raise ValueError(
        f"LabelEfficient covers only 0-1 loss, not {rules.describe(game)}: "
        "use baselines.LabelEfficientHedge, or Minimax, which sees every outcome."
    )
