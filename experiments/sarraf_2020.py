"""The eight cat and dog networks of Sarraf 2020, on disjoint splits."""

from experiments.tables import Table, main

TABLES = {
    "test": Table(
        "cats_dogs",
        {"model": ["sarraf2", "sarraf3"], "size": [32, 64], "dropout": [0.2, 0.0]},
        [0.9724, 0.9694, 0.9827, 0.9723, 0.9926, 0.9694, 0.4998, 0.4998],
        {"epochs": 5},
    )
}

if __name__ == "__main__":
    main("Sarraf 2020", TABLES)
