"""What timm calls the module at each place of a network."""

import re
from collections.abc import Callable, Mapping, Sequence

from nmax.models.record import BACKBONE, LAYER_SCALE
from nmax.models.zoo import vgg

type Names = Mapping[str, str | Callable[..., str]]
"""From a pattern of places to timm's name, or to a function of the pattern's groups. The first match counts."""

BLOCK = r"stage(\d+)/block(\d+)"
VARIABLES = {"kernel": "weight", "scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}


def key(names: Names, path: Sequence[str]) -> str:
    """The name of timm's tensor for the variable at `path`."""
    *module, name = path
    layer = translate(names, "/".join(module).removeprefix(f"{BACKBONE}/"))
    return f"{layer}.{'gamma' if module[-1] == LAYER_SCALE else VARIABLES[name]}"


def translate(names: Names, place: str) -> str:
    for pattern, name in names.items():
        if match := re.fullmatch(pattern, place):
            groups = [int(group) if group.isdigit() else group for group in match.groups("")]
            return name.format(*groups) if isinstance(name, str) else name(*groups)
    raise LookupError(f"timm has no name for {place}.")


RESNET: Names = {
    "stem/conv1": "conv1",
    "stem/conv1/norm": "bn1",
    rf"{BLOCK}/conv(\d)(/norm)?": lambda s, b, i, norm: f"layer{s}.{b - 1}.{'bn' if norm else 'conv'}{i}",
    rf"{BLOCK}/shortcut(/norm)?": lambda s, b, norm: f"layer{s}.{b - 1}.downsample.{1 if norm else 0}",
    "head": "fc",
}


def _vgg_conv(stage: int, conv: int) -> str:
    """timm counts each convolution, activation and pooling."""
    return f"features.{sum(2 * depth + 1 for _, depth in vgg.GROUPS[: stage - 1]) + 2 * (conv - 1)}"


VGG: Names = {r"stage(\d)/conv(\d)": _vgg_conv, r"neck/dense(\d)": "pre_logits.fc{}", "head": "head.fc"}


def _inception_stem(conv: int, norm: str) -> str:
    return f"Conv2d_{('1a_3x3', '2a_3x3', '2b_3x3', '3b_1x1', '4a_3x3')[conv - 1]}.{'bn' if norm else 'conv'}"


def _inception_unit(stage: int, block: int | str, branch: str, conv: str, norm: str) -> str:
    """A stage's reduction is its block `a`. A branch's convolutions are numbered only if there are several."""
    fork = 3 if branch.endswith("dbl") else 2
    alone = branch in ("branch1x1", "branch_pool") or (stage, branch) == (2, "branch3x3")
    number = {"row": f"{fork}a", "column": f"{fork}b"}.get(conv, conv[-1])
    unit = branch if alone else f"{branch}_{number}"
    return f"Mixed_{stage + 4}{'abcde'[int(block or 0)]}.{unit}.{'bn' if norm else 'conv'}"


INCEPTION: Names = {
    r"stem/conv(\d)(/norm)?": _inception_stem,
    r"stage(\d)/(?:reduction|block(\d))/(\w+)/(\w+)(/norm)?": _inception_unit,
    "head": "fc",
}

DENSENET: Names = {
    "stem/conv1": "features.conv0",
    "stem/conv1/norm": "features.norm0",
    rf"{BLOCK}/conv1/norm": "features.denseblock{}.denselayer{}.norm2",
    rf"{BLOCK}/(\w+)": "features.denseblock{}.denselayer{}.{}",
    r"stage(\d)/transition/(\w+)1": lambda stage, kind: f"features.transition{stage - 1}.{kind}",
    "neck/norm1": "features.norm5",
    "head": "classifier",
}

DINOV2: Names = {
    "stem/conv1": "patch_embed.proj",
    rf"{BLOCK}/projection/layer_scale": lambda _, b: f"blocks.{b - 1}.ls1",
    rf"{BLOCK}/dense2/layer_scale": lambda _, b: f"blocks.{b - 1}.ls2",
    rf"{BLOCK}/(qkv|proj)(?:ection)?": lambda _, b, layer: f"blocks.{b - 1}.attn.{layer}",
    rf"{BLOCK}/dense(\d)": lambda _, b, i: f"blocks.{b - 1}.mlp.fc{i}",
    rf"{BLOCK}/norm(\d)": lambda _, b, i: f"blocks.{b - 1}.norm{i}",
    "neck/norm1": "norm",
    "head": "head",
}

CONVNEXT: Names = {
    "stem/conv1": "stem.0",
    "stem/norm1": "stem.1",
    r"stage(\d)/downsample/norm1": lambda s: f"stages.{s - 1}.downsample.0",
    r"stage(\d)/downsample/conv1": lambda s: f"stages.{s - 1}.downsample.1",
    rf"{BLOCK}/conv1": lambda s, b: f"stages.{s - 1}.blocks.{b - 1}.conv_dw",
    rf"{BLOCK}/norm1": lambda s, b: f"stages.{s - 1}.blocks.{b - 1}.norm",
    rf"{BLOCK}/dense(\d)": lambda s, b, i: f"stages.{s - 1}.blocks.{b - 1}.mlp.fc{i}",
    rf"{BLOCK}/dense2/layer_scale": lambda s, b: f"stages.{s - 1}.blocks.{b - 1}",
    "neck/norm1": "head.norm",
    "head": "head.fc",
}


def _inverted(stage: int, block: int, layer: str, norm: str) -> str:
    """timm names a block's convolutions by their order, and the first stage has no expansion."""
    convs = {"expand": "conv_pw", "depthwise": "conv_dw", "project": "conv_pwl"}
    convs = convs if stage > 1 else {"depthwise": "conv_dw", "project": "conv_pw"}
    gates = {"squeeze": "se.conv_reduce", "excite": "se.conv_expand"}
    return f"blocks.{stage - 1}.{block - 1}." + (
        f"bn{list(convs).index(layer) + 1}" if norm else (convs | gates)[layer]
    )


MOBILE: Names = {
    "stem/conv1": "conv_stem",
    "stem/conv1/norm": "bn1",
    rf"{BLOCK}/(\w+)(/norm)?": _inverted,
    "head": "classifier",
}
EFFICIENTNET: Names = {**MOBILE, "neck/conv1": "conv_head", "neck/conv1/norm": "bn2"}
MOBILENET: Names = {
    **MOBILE,
    "neck/conv1": "blocks.6.0.conv",
    "neck/conv1/norm": "blocks.6.0.bn1",
    "neck/dense1": "conv_head",
}
