"""Matplotlib plots of qnn's models. Each takes `ax=` and returns it, and none needs a display.

A plot that evaluates a model does so exactly, on the built-in simulator, whatever the model's
device. Labels are drawn as they are written, never as mathtext.
"""

from qnn.plot.data import clusters, confusion_matrix, decision_regions, graph, regression_fit
from qnn.plot.models import activation, circuit, cost_distribution, landscape, loss

__all__ = [
    "activation",
    "circuit",
    "clusters",
    "confusion_matrix",
    "cost_distribution",
    "decision_regions",
    "graph",
    "landscape",
    "loss",
    "regression_fit",
]
