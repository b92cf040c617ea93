"""The networks, by name."""

from nmax.models.activation import LearnedNMAF
from nmax.models.network import Network
from nmax.models.registry import MODELS, create

__all__ = ["MODELS", "LearnedNMAF", "Network", "create"]
