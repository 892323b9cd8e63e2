"""Rival forecasters, each at its published tuning."""

from jaxminimax.baselines.ensembles import BOA, FixedShare, FollowTheLeader, Mean, MLpol, Vote
from jaxminimax.baselines.hedge import AdaHedge, Hedge, LabelEfficientHedge, ModelPicker, PerturbedLeader, Squint

__all__ = [
    "BOA",
    "AdaHedge",
    "FixedShare",
    "FollowTheLeader",
    "Hedge",
    "LabelEfficientHedge",
    "MLpol",
    "Mean",
    "ModelPicker",
    "PerturbedLeader",
    "Squint",
    "Vote",
]
