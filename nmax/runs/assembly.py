"""Builds the model, and its view of the data, from specs."""

import contextlib
from dataclasses import replace
from typing import Any

import flax.linen as nn
import numpy as np

from nmax import models
from nmax.config.resolve import MODEL_OPTIONS, Traits
from nmax.config.schema import Specs, departures
from nmax.config.specs import AugmentationSpec, ModelSpec, OrderSpec, ViewSpec, is_code
from nmax.data.images import fitting
from nmax.data.images.framing import Framing
from nmax.data.listing import Listing
from nmax.data.view import View
from nmax.evaluation.scorer import Views
from nmax.models import activation, cost, pretrained, registry
from nmax.runs import trials
from nmax.runs.own import Fingerprint, Own, fingerprint
from nmax.training.step import parted

STATISTICS_PIXELS = 1 << 22


def traits(name: str) -> Traits:
    if is_code(name):
        return Traits()
    entry, source = registry.entry(name), pretrained.SOURCES.get(name)
    weights: dict[str, Any] | None = {"crop": source.crop, "kernel": source.kernel, "grey": False} if source else None
    if weights and name == "vgg16":  # Its dense layers fix its size.
        weights["size"] = entry.size
    options = list(filter(entry.accepts, MODEL_OPTIONS))
    return Traits(entry.act, (entry.min_size, entry.size), entry.multiple, options, weights, entry.norm)


def network(spec: ModelSpec, classes: int, own: Own, **options: Any) -> nn.Module:
    """`options` are those of `models.create` that the spec does not decide."""
    if own.model is not None:
        return own.model
    act = own.act or activation.named(spec.act, spec.alpha, spec.gamma)
    options |= departures({name: getattr(spec, name) for name in MODEL_OPTIONS})
    return models.create(spec.model, classes, act, norm=spec.norm, gentle=spec.init == "gentle", **options)


def views(order: OrderSpec, augmentation: AugmentationSpec) -> Views:
    """The test-time views that training gave the network a chance to learn."""
    moved = augmentation.shift or augmentation.rotation or augmentation.zoom or augmentation.min_area < 1
    return Views(order.flip != "none", bool(moved))


def geometry(spec: ViewSpec, listing: Listing, native: int) -> View:
    """The view before scaling. Small images are stored at their own size, and enlarged on the device."""
    return reframed(fitting.fitted(listing, 1), spec, native)


def reframed(tones: Framing, spec: ViewSpec, native: int) -> View:
    """Like `geometry`, where `tones` already says how deep and transparent pixels are shown."""
    needed = spec.size + 2 * round(spec.size * (1 / spec.crop - 1) / 2)
    stored = replace(tones, side=min(needed, native), fit=spec.fit, kernel=spec.kernel)
    return View(stored, spec.size, spec.size / needed, spec.grey)


def scaled(view: View, spec: ViewSpec, model: ModelSpec, pixels: Any, rows: np.ndarray) -> View:
    """`view` with the scaling of the pretrained weights, or of the training images at `rows`, if either applies."""
    if model.pretrained:
        source = pretrained.source(model.model)
        return replace(view, mean=source.mean, std=source.std)
    if not spec.standardise:
        return view
    sample = pixels[rows[:: max(1, len(rows) * view.framing.side**2 // STATISTICS_PIXELS)]]
    mean, std = (round(float(value) / 255, 4) for value in (sample.mean(), sample.std()))
    return replace(view, mean=(mean,) * 3, std=(max(std, 0.01),) * 3)


def tried(own: Own, specs: Specs, view: View, classes: int, frozen: tuple[str, ...]) -> Fingerprint:
    """Check the user's code against the data and the settings, and give its fingerprint."""
    model, params = network(specs.model, classes, own, frozen=frozen), None
    if own.on_epoch:
        trials.check_hook(own.on_epoch)
    if own.act is not None:
        trials.check_activation(own.act)
    if own.in_network:
        setting = "act" if own.model is None else "model"
        trials.check_network(model, setting, getattr(own, setting), view, classes)
    if own.optimizer:
        params, _ = parted(model, cost.shapes(model, view.size, view.channels))
    step = trials.of_step(own.in_step(), params, specs, view, classes)
    with trials.blamed("model", own.model) if own.model is not None else contextlib.nullcontext():  # For its gradient.
        return fingerprint(own, specs.model, view, step)
