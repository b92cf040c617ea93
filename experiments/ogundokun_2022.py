"""ICNN-BNDOA against CNN-A on CIFAR-10, from Ogundokun et al. 2022."""

from experiments.tables import Table, main

TABLES = {
    "test": Table("cifar10", {"preset": "ogundokun", "model": ["cnn-a", "icnn"]}, [0.6739, 0.6861], {"epochs": 10})
}

if __name__ == "__main__":
    main("Ogundokun et al. 2022", TABLES)
