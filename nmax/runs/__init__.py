"""A run: from the data and the flags to a run folder, and from that folder to a trained model."""
