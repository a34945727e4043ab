"""Each command as a Python function, beside its result. `import fewsweep` exports them."""

# Each command's function and its module, in the order of --help.
COMMANDS = {
    **{name: name for name in ("demo", "run", "inspect", "pack", "methods", "train", "sweep")},
    **{name: name for name in ("compare", "status", "ui", "report", "promote")},
    "rollback": "promote",
    **{name: name for name in ("evaluate", "refit", "predict", "export")},
    **dict.fromkeys(("gallery_build", "gallery_add", "gallery_remove"), "gallery"),
    "gallery_check": "gallery_check",
}
