"""Intel's scenes, as in Yahya et al. 2023. It takes the flags of `nmax train`."""

from nmax.cli import experiment

if __name__ == "__main__":
    experiment("intel")
