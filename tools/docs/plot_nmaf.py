"""Draws docs/nmaf.png."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from nmax.activations import nmaf, nmaf_derivative

if __name__ == "__main__":
    x, figure = np.linspace(-5, 2.5, 400), Figure((9, 3.2), layout="constrained")
    panels = [("f(x)", nmaf, np.maximum(x, 0)), ("f'(x)", nmaf_derivative, x > 0)]
    for plot, (title, function, relu) in zip(figure.subplots(1, 2), panels, strict=True):
        plot.plot(x, relu, ":", color="grey", label="ReLU")
        for gamma, remark in ((0.01, ""), (0.5, ", the default"), (1, ", which is SiLU")):
            plot.plot(x, function(x, gamma=gamma), label=f"gamma = {gamma}{remark}")
        plot.set(xlabel="x", title=title)
        plot.spines[["top", "right"]].set_visible(False)
    figure.axes[0].legend(frameon=False)
    figure.savefig(Path(__file__).parents[2] / "docs" / "nmaf.png", dpi=100)
