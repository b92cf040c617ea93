"""The network of Huang 2024 on CIFAR-10, at epoch 50 and at its early stop."""

from experiments.tables import Table, main

TABLES = {
    "epoch-50": Table("cifar10", {"preset": "huang", "epochs": 50}, [0.858], {"epochs": 10}),
    "final": Table("cifar10", {"preset": "huang"}, [0.912], {"epochs": 30}),
}

if __name__ == "__main__":
    main("Huang 2024", TABLES)
