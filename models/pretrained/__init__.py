"""Frozen encoders from timm and Hugging Face."""
