"""What an expert would write: timm's frozen DINOv2-S and scikit-learn, on the split and at the size of an nmax run.

    /path/to/python/with/timm tools/benchmarks/timm_probe.py RUN [--float32]

It uses bfloat16, and picks the penalty on the validation split. The clock starts at the command, as nmax's does.
"""

import time

STARTED = time.monotonic()

import csv
import json
import sys
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression

run, size = Path(sys.argv[1]), json.loads(Path(sys.argv[1], "config.json").read_text())["size"]
rows = list(csv.DictReader((run / "splits.csv").open()))
dtype = torch.float32 if "--float32" in sys.argv else torch.bfloat16
model = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, img_size=size).eval().to(dtype)
transform = timm.data.create_transform(size, interpolation="bicubic", crop_pct=1.0)
with torch.inference_mode():
    batches = (rows[start : start + 16] for start in range(0, len(rows), 16))
    images = (torch.stack([transform(Image.open(row["path"]).convert("RGB")) for row in batch]) for batch in batches)
    features = torch.cat([model(batch.to(dtype)) for batch in images]).float().numpy()

labels, splits = (np.array([row[column] for row in rows]) for column in ("label", "split"))
train, val, test = ((features[splits == split], labels[splits == split]) for split in ("train", "val", "test"))
heads = [LogisticRegression(alpha=penalty, max_iter=200).fit(*train) for penalty in (100, 10, 1)]
best = max(heads, key=lambda head: head.score(*val))
print(f"Test accuracy {best.score(*test):.2%} at {time.monotonic() - STARTED:.0f} s")
