"""Writes a trained model for use without nmax."""

from nmax.export.deployed import Deployed
from nmax.export.formats import write

__all__ = ["Deployed", "write"]
