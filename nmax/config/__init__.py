"""The settings: declared in small specs, given as flat flags, and filled in by recipes and presets."""
