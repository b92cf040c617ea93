"""Scoring a model: logits, metrics, calibration and saliency. Nothing here knows of optimisers."""
