"""The commands. Heavy imports are made inside them, so that --help is instant."""
