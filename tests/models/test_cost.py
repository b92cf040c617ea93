import dataclasses

import flax.linen as nn
import pytest

from nmax import models
from nmax.models import cost


class Stack(nn.Module):
    widths: list[int]

    @nn.compact
    def __call__(self, x, train=False):
        for width in self.widths:
            x = nn.BatchNorm(not train)(nn.Conv(width, (3, 3))(x))
        return x


class Around(nn.Module):
    @nn.compact
    def __call__(self, x, train=False):
        return nn.Dense(2)(models.create("sarraf2", 5)(nn.Conv(3, (1, 1))(x), train))


SARRAF = 8 * 8 * 32 + 4 * 4 * 64 + 1024 + 5


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (models.create("sarraf2", 5, "nmaf-learned"), SARRAF),
        (models.create("resnet18", 5, depths=(1, 0, 0, 0)), 2 * (4 * 4 * 64 + 2 * 2 * 2 * 64) + 5),
        (Stack([5, 2]), 2 * 8 * 8 * (5 + 2)),
        (Around(), 8 * 8 * 3 + SARRAF + 2),
    ],
)
def test_map_values_against_a_count_by_hand(model, expected):
    assert cost.map_values(model, 8) == expected


def test_shapes_of_models_that_cannot_be_hashed():
    assert cost.shapes(Stack([5]), 8)["params"]["Conv_0"]["kernel"].shape == (3, 3, 3, 5)
    assert cost.shapes(models.create("sarraf2", 5, widths=[7]), 8)["params"]["head"]["bias"].shape == (5,)


def test_modules_that_compare_equal_keep_their_own_shapes():
    class Wide(nn.Module):
        width: int = dataclasses.field(default=1, compare=False)

        @nn.compact
        def __call__(self, x, train=False):
            return nn.Dense(self.width)(x)

    assert Wide(2) == Wide(3)
    assert [cost.count(cost.shapes(Wide(width), 8)) for width in (2, 3)] == [8, 12]


def test_a_caller_cannot_change_the_remembered_shapes():
    model = models.create("sarraf2", 5)
    del cost.shapes(model, 8)["params"]["head"]
    assert "head" in cost.shapes(model, 8)["params"]
