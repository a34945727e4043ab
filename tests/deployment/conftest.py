import shutil
from pathlib import Path

import pytest


@pytest.fixture
def species(images):
    """Each class's files."""
    return [sorted(folder.iterdir()) for folder in sorted(images.iterdir())]


@pytest.fixture
def lay_out():
    """Copies each class's files into a folder of class folders."""

    def copy(root, classes):
        for name, files in classes.items():
            Path(root, name).mkdir(parents=True, exist_ok=True)
            for file in files:
                shutil.copy(file, Path(root, name))
        return Path(root)

    return copy


@pytest.fixture
def gallery(cli, calibrated_model, species, lay_out):
    """Three classes of 1, 2 and 4 examples, which are in `examples`."""
    lay_out("examples", {"a": species[0][:1], "b": species[7][:2], "c": species[14][:4]})
    assert cli("gallery", "build", calibrated_model, "examples", "g").code == 0
    return Path("g")
