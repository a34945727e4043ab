"""Putting a trained model to use: inference, calibration, galleries and export."""
