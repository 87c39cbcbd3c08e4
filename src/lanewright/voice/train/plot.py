"""The loss curve, as an SVG file."""

from __future__ import annotations

import io
from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lanewright.voice.train.record import Evaluation


def loss_plot(evaluations: Sequence[Evaluation]) -> str:
    figure = Figure(figsize=(7, 3.5), layout="constrained")
    axes, steps = figure.subplots(), [each.step for each in evaluations]
    axes.axhline(evaluations[0].held_out_loss, color="#8a93a0", ls=":", label="held out, base model")
    axes.plot(
        steps[1:], [each.training_loss or 0 for each in evaluations[1:]], ".--", color="#8a93a0", label="training"
    )
    axes.plot(steps, [each.held_out_loss for each in evaluations], "o-", color="#2f7fe0", label="held out")
    axes.set(xlabel="step", ylabel="nats per token")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(frameon=False)
    drawn = io.StringIO()
    figure.savefig(drawn, format="svg", metadata={"Date": None})
    return drawn.getvalue()
