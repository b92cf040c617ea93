"""Devices, files, the cache, the terminal and errors. Nothing here knows of images or models."""
