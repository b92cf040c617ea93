from dataclasses import replace

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import traverse_util
from jax import export

from nmax import UserError, models, ops
from nmax.models import cost, initial, places
from nmax.models.modules import KERAS, Dropout
from nmax.models.network import Network
from tests.helpers import ARCHITECTURES, random_variables

NONLINEAR = {"max", "min", "exp", "logistic", "tanh", "erf", "erfc", "expm1", "log1p", "select_n", "abs", "clamp"}
GATES = {"dinov2-s": {"exp"}, "dinov2-b": {"exp"}, "efficientnet-b0": {"logistic"}, "mobilenet-v3": {"max", "min"}}
"""Attention's softmax and the gates of squeeze-and-excitation, which are no activations."""


def measured(name, classes, size, channels=3, **options):
    """Trainable parameters, those with BatchNorm's statistics, and millions of multiply-adds."""
    variables, multiply_adds = cost.measure(models.create(name, classes, lowering="plain", **options), size, channels)
    return cost.count(variables["params"]), cost.count(variables), multiply_adds / 1e6


@pytest.mark.parametrize(
    ("name", "classes", "size", "total", "millions"),
    [
        ("nmafnet-17m", 10, 96, 17_637_002, 433.4),
        ("nmafnet-17m", 10, 32, 17_637_002, 245.0),
        ("nmafnet-17m", 6, 150, 17_665_670, 1245.6),
        ("nmafnet-17m", 100, 150, 18_435_812, None),
        ("nmafnet", 10, 96, 18_447_434, 549.3),
        ("nmafnet", 10, 32, 18_447_434, 296.5),
        ("nmafnet", 6, 150, 18_476_102, 1536.1),
        ("nmafnet", 100, 150, 19_246_244, None),
        ("resnet50-yahya", 10, 96, 23_608_202, 698.2),
        ("resnet50-yahya", 6, 150, 23_636_870, 1863.5),
        ("resnet50-yahya", 100, 150, 24_407_012, None),
        ("inception-v3-yahya", 10, 96, 20_049_770, 308.6),
        ("inception-v3-yahya", 100, 150, 20_234_180, 973.6),
        ("vgg16-yahya", 10, 96, 50_415_434, 2854),
        ("vgg16-yahya", 100, 150, 65_464_228, 6666),
        ("xception-yahya", 6, 150, 73_301_550, 1924 + 52.4),
        ("densenet201-yahya", 6, 150, 49_790_534, 1840 + 31.5),
        ("icnn", 10, 32, 366_090, 10.6),
        ("cnn-a", 10, 32, 364_426, 10.6),
        ("huang", 10, 32, 1_186_346, 52.8),
    ],
)
def test_totals_as_keras_counts_them(name, classes, size, total, millions):
    _, found, multiply_adds = measured(name, classes, size)
    assert found == total
    assert millions is None or multiply_adds == pytest.approx(millions, rel=0.01)


@pytest.mark.parametrize(
    ("name", "thousand", "five", "millions"),
    [
        ("resnet18", 11_689_512, 11_179_077, 1814),
        ("resnet34", 21_797_672, 21_287_237, 3664),
        ("resnet50", 25_557_032, 23_518_277, 4089),
        ("resnet101", 44_549_160, 42_510_405, 7801),
        ("resnet152", 60_192_808, 58_154_053, 11_514),
        ("vgg16", 138_357_544, None, 15_470),
        ("inception-v3", 23_834_568, None, 5710),
        ("xception", 22_855_952, None, 8360),
        ("densenet201", 20_013_928, None, 4290),
        ("shufflenet-g1", 1_531_936, 957_821, 142.5),
        ("shufflenet-g2", 1_733_848, 936_853, 140.0),
        ("shufflenet-g3", 1_865_728, 909_533, 136.5),
        ("shufflenet-g4", 1_968_344, 884_789, 133.3),
        ("shufflenet-g8", 2_434_768, 905_453, 136.8),
    ],
)
def test_trainable_counts_as_torchvision_counts_them(name, thousand, five, millions):
    size = models.MODELS[name].size
    assert measured(name, 1000, size)[0] == thousand
    trainable, _, multiply_adds = measured(name, 5, size)
    assert five in (None, trainable)
    assert multiply_adds == pytest.approx(millions, rel=0.01)


@pytest.mark.parametrize(
    ("name", "convention", "options", "total", "statistics", "millions"),
    [
        ("nmafnet-17m", {}, {}, 17_616_512, 30_592, None),
        ("nmafnet", {}, {}, 18_426_944, 33_376, None),
        ("inception-v3-yahya", {}, {}, 20_029_280, 32_768, None),
        ("resnet50", {"bias": True}, {"v1": True}, 23_587_712, None, 3858),
        ("resnet101", {"bias": True}, {"v1": True}, 42_658_176, None, 7570),
        ("resnet152", {"bias": True}, {"v1": True}, 58_370_944, None, 11_282),
        ("inception-v3", {"scale": False}, {}, 21_802_784, None, None),
        ("vgg16", {}, {}, 14_714_688, None, None),
        ("xception", {}, {}, 20_861_480, None, None),
        ("densenet201", {}, {}, 18_321_984, None, None),
    ],
)
def test_trunks_as_keras_builds_them(name, convention, options, total, statistics, millions):
    plan = models.create(name, 10, lowering="plain", **options).blueprint
    model = Network(replace(plan, convention=replace(plan.convention, **convention)))
    variables, multiply_adds = cost.measure(model, 224)
    trunk = [
        leaf
        for path, leaf in traverse_util.flatten_dict(variables).items()
        if not {"head", "dense1", "dense2"} & {*path}
    ]
    assert cost.count(trunk) == total
    assert statistics in (None, cost.count(variables.get("batch_stats")))
    assert millions is None or multiply_adds / 1e6 == pytest.approx(millions, rel=0.01)


@pytest.mark.parametrize(
    ("name", "options", "at_32", "at_64"),
    [
        ("sarraf2", {}, 4_216_194, 16_799_106),
        ("sarraf3", {"dropout": 0.0}, 2_192_898, 8_484_354),
        ("sarraf2", {"widths": (32, 64, 128, 256)}, 1_439_490, 4_585_218),
        ("sarraf3", {"widths": (128, 256)}, 17_076_738, 67_408_386),
    ],
)
def test_sarrafs_counts(name, options, at_32, at_64):
    assert [measured(name, 2, size, 1, **options)[0] for size in (32, 64)] == [at_32, at_64]


def test_speednets_size():
    trainable, _, millions = measured("speednet", 10, 32)
    assert (trainable, millions) == (pytest.approx(1.97e6, rel=0.01), pytest.approx(118, rel=0.01))


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_every_model(name, shallow):
    size, short = models.MODELS[name].min_size, {"depth": 2} if name.startswith("dinov2") else {}
    model = models.create(name, 7, jnp.arctan, **short)
    images, variables = np.random.default_rng(0).random((8, size, size, 3), np.float32), random_variables(model, size)

    # The activation is the only nonlinear function between the layers, apart from pooling.
    program = jax.make_jaxpr(models.create(name, 7, jnp.arctan, lowering="plain", **short).apply)(variables, images)
    primitives = {equation.primitive.name for equation in cost.equations(program.jaxpr)}
    assert "atan" in primitives
    assert primitives & NONLINEAR == GATES.get(name, set())
    assert program.out_avals[0].shape == (8, 7)

    def loss(params, rest, images):
        keys = {"dropout": jax.random.key(0)}
        logits, _ = model.apply(rest | {"params": params}, images, train=True, mutable=["batch_stats"], rngs=keys)
        return jax.nn.log_softmax(logits)[:, 0].mean()

    gradients = jax.jit(jax.grad(loss))(variables.pop("params"), variables, images)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))
    assert [
        np.any(leaf)
        for path, leaf in traverse_util.flatten_dict(gradients).items()
        if places.is_first_conv(path) and path[-1] == "kernel"
    ] == [True]
    with pytest.raises(UserError, match=f"at least {size} px"):
        cost.shapes(model, size - 1)


@pytest.mark.core
@pytest.mark.parametrize(("name", "size"), [("huang", 16), ("shufflenet-g3", 48)])
def test_the_lowerings_agree_through_a_whole_model(name, size, shallow):
    images = np.random.default_rng(0).random((6, size, size, 3), np.float32)

    def results(lowering):
        model = models.create(name, 4, "nmaf", lowering=lowering)
        variables = random_variables(model, size)

        def loss(images):
            logits, changed = model.apply(variables, images, True, mutable=True, rngs={"dropout": jax.random.key(0)})
            return jax.nn.log_softmax(logits)[:, 0].mean(), (logits, changed["batch_stats"])

        return jax.tree.leaves(jax.jit(jax.grad(loss, has_aux=True))(images))

    for ours, plain in zip(results("auto"), results("plain"), strict=True):
        np.testing.assert_allclose(ours, plain, atol=5e-3 * np.abs(plain).max())


@pytest.mark.core
@pytest.mark.parametrize(("name", "size"), [("huang", 16), ("shufflenet-g3", 48)])
def test_a_model_with_no_options_exports_for_any_batch(name, size, shallow):
    model = models.create(name, 4)
    variables, images = random_variables(model, size), np.random.default_rng(0).random((3, size, size, 3), np.float32)
    forward = jax.jit(lambda images: model.apply(variables, images))
    batch = jax.ShapeDtypeStruct(export.symbolic_shape(f"batch, {size}, {size}, 3"), jnp.float32)
    expected = forward(images)
    found = export.export(forward)(batch).call(images)
    np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.core
def test_a_unit_matches_flax_in_training_and_with_folded_statistics():
    class Stock(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            conv = nn.Conv(5, (3, 3))
            nn.share_scope(self, conv)
            return nn.relu(nn.BatchNorm(not train, momentum=0.9, epsilon=1e-3, name="norm")(conv(x)))

    def unit(variables):
        return {collection: tree["backbone"]["conv1"] for collection, tree in variables.items()}

    plan = models.create("huang", 2).blueprint
    ours = Network(replace(plan, architecture=lambda net, x: net.conv(x, 5, 3), convention=KERAS, min_size=1))
    images, variables = np.random.default_rng(0).random((3, 6, 6, 3), np.float32), random_variables(ours, 6)
    for train in (True, False):
        result, changed = ours.apply(variables, images, train, mutable=["batch_stats"])
        expected = Stock().apply(unit(variables), images, train, mutable=["batch_stats"])
        chex.assert_trees_all_close((result, unit(changed)), expected, atol=1e-5)


def test_the_shuffle_mixes_groups_and_changes_no_count():
    assert ops.shuffle(np.arange(6.0).reshape(1, 1, 1, 6), 2).ravel().tolist() == [0, 3, 1, 4, 2, 5]
    assert measured("shufflenet-g3", 5, 64, channel_shuffle=False) == measured("shufflenet-g3", 5, 64)
    mixing = [models.create("shufflenet-g3", 5, lowering="plain", channel_shuffle=on) for on in (True, False)]
    programs = [jax.make_jaxpr(model.apply)(cost.shapes(model, 8), np.zeros((1, 8, 8, 3))) for model in mixing]
    assert [str(program).count("transpose") for program in programs] == [16, 0]


@pytest.mark.parametrize("name", ["shufflenet-g3", "shufflenet-g8", "speednet"])
def test_the_width_scales_the_cost(name):
    assert 0.2 < measured(name, 10, 64, width=0.5)[2] / measured(name, 10, 64)[2] < 0.4


def test_a_gentle_start():
    images = jax.ShapeDtypeStruct((1, 8, 8, 3), jnp.float32)
    networks = [models.create("resnet18", 3, gentle=gentle, depths=(1, 1, 1, 1)) for gentle in (False, True)]
    usual, gentle = (
        traverse_util.flatten_dict(model.lazy_init(jax.random.key(0), images)["params"], sep="/") for model in networks
    )
    np.testing.assert_allclose(gentle["backbone/stem/conv1/kernel"], 4 * usual["backbone/stem/conv1/kernel"])
    silent = {name for name, value in gentle.items() if not name.endswith("bias") and not np.any(value)}
    assert silent == {"head/kernel", *(f"backbone/stage{stage}/block1/conv2/norm/scale" for stage in (1, 2, 3, 4))}


@pytest.mark.parametrize("shape", [(3, 5, 4, 6), (700, 400)])
def test_initial_weights_are_flaxs(shape):
    pairs = {
        initial.GLOROT: nn.initializers.glorot_uniform(),
        initial.LECUN: nn.initializers.lecun_uniform(),
        initial.HE: nn.initializers.he_uniform(),
        initial.HE_BY_OUTPUTS: nn.initializers.variance_scaling(2.0, "fan_out", "uniform"),
        initial.TORCH_LINEAR: nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform"),
    }
    for ours, theirs in pairs.items():
        np.testing.assert_allclose(ours(jax.random.key(3), shape), theirs(jax.random.key(3), shape), rtol=1e-6)


@pytest.mark.core
@pytest.mark.parametrize(("rate", "dtype"), [(0.2, jnp.float32), (0.5, jnp.bfloat16), (0.9, jnp.float32)])
def test_dropout_drops_each_value_by_itself_and_keeps_the_mean(rate, dtype):
    y = Dropout(rate).apply({}, jnp.ones((20_000, 3, 3), dtype), rngs={"dropout": jax.random.key(0)})
    assert y.dtype == dtype
    np.testing.assert_allclose(np.unique(np.float32(y)), [0, 1 / (1 - rate)], rtol=1e-6)
    dropped = np.asarray(y == 0).reshape(-1, 9)
    np.testing.assert_allclose(dropped.mean(0), rate, atol=0.015)
    np.testing.assert_allclose(np.corrcoef(dropped.T), np.eye(9), atol=0.03)


def test_a_dropout_rate_of_one_is_refused():
    with pytest.raises(UserError, match="below 1"):
        measured("sarraf2", 2, 32, dropout=1.0)
