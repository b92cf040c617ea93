"""Fitting a model: the step, its optimisers and schedules, the loop around it, and checkpoints."""
