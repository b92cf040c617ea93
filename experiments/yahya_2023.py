"""Tables 2 to 10 and 12 of Yahya et al. 2023. Tables 8 to 10 are the times in tables 3, 2 and 4."""

from experiments.tables import Table, main

INTEL = ["resnet50-yahya", "xception-yahya", "densenet201-yahya", "nmafnet-17m"]
OTHERS = ["resnet50-yahya", "inception-v3-yahya", "vgg16-yahya", "nmafnet-17m"]
REDUCED = {"size": 96, "epochs": 3, "limit": 3000}
NOISE = 0.1

TABLES = {
    "2": Table("intel", {"model": INTEL}, [0.8893, 0.7673, 0.8103, 0.9020], REDUCED, [113, None, None, 84]),
    "3": Table("sports", {"model": OTHERS}, [0.7360, 0.7240, 0.5731, 0.7820], REDUCED, [80, None, None, 79]),
    "4": Table("cifar10", {"model": OTHERS}, [0.8848, 0.8006, 0.7526, 0.9200], REDUCED, [152, None, None, 145]),
    "5": Table("intel", {"model": INTEL, "noise": NOISE}, [0.8343, 0.7343, 0.8347, 0.8837], REDUCED),
    "6": Table("cifar10", {"model": OTHERS, "noise": NOISE}, [0.8294, 0.6852, 0.6514, 0.8466], REDUCED),
    "7": Table("sports", {"model": OTHERS, "noise": NOISE}, [0.7180, 0.7040, 0.4000, 0.7500], REDUCED),
    # The paper has no ReLU or SiLU run, which are the controls that matter.
    "12": Table(
        "intel",
        {"model": "nmafnet-17m", "act": ["elu", "gelu", "nmaf", "relu", "silu"]},
        [0.9012, 0.8957, 0.9020, None, None],
        REDUCED,
        [99, 108, 84, None, None],
    ),
}

if __name__ == "__main__":
    main("Yahya et al. 2023", TABLES)
