"""Settings: their schema, overrides and presets."""
