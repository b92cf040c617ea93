"""A file for each family of architectures."""
