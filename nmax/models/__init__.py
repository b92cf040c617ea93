"""The networks, by name."""

from nmax.models.activation import LearnedNMAF
from nmax.models.network import Network, for_inference
from nmax.models.registry import MODELS, create

__all__ = ["MODELS", "LearnedNMAF", "Network", "create", "for_inference"]
