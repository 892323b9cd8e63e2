"""Rival forecasters, each at its published tuning."""

from jaxminimax.forecasters.hedge import AdaHedge, FollowTheLeader, Hedge
from jaxminimax.forecasters.sampling_rivals import LabelEfficientHedge, ModelPicker

__all__ = ["AdaHedge", "FollowTheLeader", "Hedge", "LabelEfficientHedge", "ModelPicker"]
