"""One file for each method: its settings, and the parts that it composes."""
