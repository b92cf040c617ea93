"""Writes a trained model for use without nmax."""

from nmax.export.deployed import Deployed
from nmax.export.formats import format_for, write
from nmax.export.samples import Report, Samples

__all__ = ["Deployed", "Report", "Samples", "format_for", "write"]
