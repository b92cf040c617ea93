"""Dogs and cats, as in Sarraf 2020. It takes the flags of `nmax train`."""

from nmax.cli import experiment

if __name__ == "__main__":
    experiment("cats_dogs")
