"""Huang's network on scikit-learn's digits, with no download. It takes the flags of `nmax train`."""

from nmax.cli import experiment

if __name__ == "__main__":
    experiment("digits")
