"""Variants by seeds, and the statistics that say whether one is better."""
