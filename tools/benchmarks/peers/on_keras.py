"""The described network in Keras. The setting is a back end, with `-bfloat16` for mixed precision."""

import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np


def apply(keras: Any, step: dict[str, Any], x: Any, *others: Any) -> Any:
    layers, ops = keras.layers, keras.ops
    if "padding" in step:
        named = isinstance(step["padding"], str)
        same = not named and step["stride"] == 1  # Numbered padding at stride 1 is always SAME's.
        x = x if named or same else layers.ZeroPadding2D(step["padding"])(x)
        window = (step["size"], step["stride"], step["padding"].lower() if named else "same" if same else "valid")
    match step["op"]:
        case "conv" if step["groups"] == step["channels"] > 1:
            return layers.DepthwiseConv2D(*window, use_bias=step["bias"])(x)
        case "conv":
            return layers.Conv2D(step["features"], *window, groups=step["groups"], use_bias=step["bias"])(x)
        case "max_pool" | "avg_pool":
            return (layers.MaxPooling2D if step["op"] == "max_pool" else layers.AveragePooling2D)(*window)(x)
        case "norm":
            return layers.BatchNormalization(epsilon=step["epsilon"], scale=step["scale"])(x)
        case "dense":
            return layers.Dense(step["features"], use_bias=step["bias"])(x)
        case "dropout":
            return layers.Dropout(step["rate"])(x)
        case "shuffle":
            grouped = layers.Reshape((*x.shape[1:3], step["groups"], -1))(x)
            return layers.Reshape(x.shape[1:])(layers.Permute((1, 2, 4, 3))(grouped))
        case "act":
            nmaf = step["name"] == "nmaf"
            return layers.Activation(
                (lambda x: x * ops.sigmoid(x * (4 / 3))) if nmaf else step["name"].replace("-", "_")
            )(x)
        case "add" | "concat":
            return (layers.Add if step["op"] == "add" else layers.Concatenate)()([x, *others])
    return (layers.Flatten if step["op"] == "flatten" else layers.GlobalAveragePooling2D)()(x)


def prepare(job: dict[str, Any], setting: str) -> tuple[Callable[[int], float], int]:
    os.environ["KERAS_BACKEND"], _, mixed = setting.partition("-")
    import keras

    keras.config.set_dtype_policy("mixed_bfloat16" if mixed else "float32")
    values = [keras.Input((job["size"], job["size"], 3))]
    for step in job["steps"]:
        values.append(apply(keras, step, *(values[i] for i in step["inputs"])))
    model = keras.Model(values[0], values[-1])
    model.compile(keras.optimizers.Adam(1e-3), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    images = np.random.default_rng(0).random((job["batch"], job["size"], job["size"], 3), np.float32)
    labels = np.arange(job["batch"]) % job["classes"]

    def run(steps: int) -> float:
        return float([model.train_on_batch(images, labels) for _ in range(steps)][-1])

    return run, sum(math.prod(weight.shape) for weight in model.trainable_weights)
