"""Each command as a Python function, beside its result. `import fewsweep` exports them."""
