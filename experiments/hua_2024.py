"""ResNet's depth, ShuffleNet's groups and its channel shuffle on flowers, from Hua et al. 2024."""

from experiments.tables import Table, main

REDUCED = {"size": 96, "epochs": 5}

TABLES = {
    "depth": Table(
        "flowers",
        {"preset": "hua-resnet", "model": [f"resnet{depth}" for depth in (18, 34, 50, 101, 152)]},
        [0.9322, 0.9342, 0.9401, 0.9455, 0.9463],
        REDUCED,
    ),
    "groups": Table(
        "flowers",
        {"model": [f"shufflenet-g{groups}" for groups in (1, 2, 3, 4, 8)]},
        [0.9324, 0.9431, 0.9433, 0.9443, 0.9435],
        REDUCED,
    ),
    # The paper's own ablation mixes two measures, so only the figure with the shuffle can be set beside it.
    "shuffle": Table("flowers", {"model": "shufflenet-g3", "channel_shuffle": [False, True]}, [None, 0.9433], REDUCED),
}

if __name__ == "__main__":
    main("Hua et al. 2024", TABLES)
