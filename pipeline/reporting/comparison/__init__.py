"""A comparison for people: its progress, its table, and its page."""
