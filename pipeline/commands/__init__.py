"""Each command as a Python function, beside its result. `import fewsweep` exports them."""

# Each command's function and its module, in the order of --help.
COMMANDS = {
    **dict.fromkeys(("demo", "run"), "run"),
    **{name: name for name in ("inspect", "pack", "methods", "train", "sweep", "compare")},
    **{name: name for name in ("status", "ui", "report", "ablate")},
    **dict.fromkeys(("promote", "rollback"), "promote"),
    **{name: name for name in ("evaluate", "refit", "predict", "export")},
    **{f"gallery_{name}": "gallery" for name in ("build", "add", "sync", "remove", "calibrate")},
    "gallery_check": "gallery_check",
}
