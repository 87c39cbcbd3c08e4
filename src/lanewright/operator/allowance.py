"""The earlier name of `policy`, which trial.py still imports."""

from lanewright.operator.policy import check_change, check_image, place

__all__ = ["check_change", "check_image", "place"]
