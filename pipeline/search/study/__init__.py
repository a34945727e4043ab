"""The Optuna study: its records, sampling and pruning."""
