"""The five flowers, as in Hua et al. 2024. It takes the flags of `nmax train`."""

from nmax.cli import experiment

if __name__ == "__main__":
    experiment("flowers")
