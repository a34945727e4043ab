"""Galleries: a model with its classes' examples, as a folder. `models.gallery` reads one."""
