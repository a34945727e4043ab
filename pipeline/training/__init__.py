"""One trial: its settings, the loop, evaluation and prediction."""
