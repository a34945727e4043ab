"""The Optuna study, and running it on Ray Tune."""
