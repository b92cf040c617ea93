"""From users' files to batches. Reading data needs NumPy and Pillow alone; `augment` and `view` need JAX."""
