"""The schema of a config file, and the presets."""
