"""Writes a trained model for use without nmax."""

from nmax.export.deployed import Deployed
from nmax.export.formats import format_for, write

__all__ = ["Deployed", "format_for", "write"]
