"""Runs the Colab notebook in a real kernel that has already imported what Colab's has, and has not got nmax.

    pip install --requirement .ci/colab.txt nbclient && python tools/checks/notebook.py

It fails if a cell does, or if the notebook's install replaces JAX or a package that the kernel had imported.
"""

import os
import tempfile
from pathlib import Path

import nbclient
import nbformat

ROOT = Path(__file__).parents[2]
BEFORE = """
import importlib.metadata, sys
import matplotlib.pyplot, numpy, PIL.Image, requests
owners = importlib.metadata.packages_distributions()
held = {"jax", "jaxlib", *(owner for name in list(sys.modules) for owner in owners.get(name, ()))}
held = {name: importlib.metadata.version(name) for name in held - {"chardet"}}  # The notebook imports that anew.
"""
AFTER = """
replaced = {name for name, version in held.items() if importlib.metadata.version(name) != version}
assert not replaced, f"The install replaced {replaced}."
from pathlib import Path
for i in range(40):
    PIL.Image.effect_noise((8, 8), 50).save(f"{i}.png")
rows = "".join(f"{i}.png,{('Bär', 'Löwe')[i % 2]}\\n" for i in range(40))
Path("labels.csv").write_text("file,label\\n" + rows, "cp1252")
assert nmax.train("labels.csv", model="cnn-a", epochs=1, report=False).class_names == ["Bär", "Löwe"]
"""

if __name__ == "__main__":
    notebook = nbformat.read(ROOT / "experiments" / "colab.ipynb", as_version=4)
    notebook.cells = [nbformat.v4.new_code_cell(BEFORE), *notebook.cells, nbformat.v4.new_code_cell(AFTER)]
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(NMAX_SOURCE=str(ROOT.absolute()), NMAX_CACHE=folder + "/cache")
        nbclient.execute(notebook, cwd=folder, timeout=900)
    print(f"The notebook's {len(notebook.cells) - 2} cells ran.")
