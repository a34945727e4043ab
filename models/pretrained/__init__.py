"""Pretrained encoders from timm and Hugging Face."""
