"""Writes the files that test_released.py opens, with whichever `fewsweep` is on the PATH.

    python tests/released/write.py tests/released/COMMIT

Run it once for a release, with that commit installed. Its files are never written again.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import torch
import transformers

from fewsweep.pipeline.data.demo_images import draw_species

# Sweeps and MLflow record absolute paths, so the files are made in a place that says nothing.
ROOT = Path("/tmp/fewsweep-release")
ENCODER = "hf:pinned/tiny"
TASK = {"way": 3, "queries": 2, "val_episodes": 200}
CURVES = {
    "lrpabn": {"bilinear_dim": 16},
    "ndpnet": {"k": 3, "augment": "affine"},
    "protonet": {"optimiser": "sgd", "lr": 0.01, "weight_decay": 5e-4, "episodes_per_step": 2},
}
METHOD = """import torch
from fewsweep.models.custom import Head, Method


class Distance(Head):
    def compare(self, support, queries):
        return -torch.cdist(queries.flatten(1), support.means().flatten(1))


class Small(Method):
    width: int = 4

    def build_encoder(self):
        layers = torch.nn.Conv2d(3, self.width, 8, 8), torch.nn.BatchNorm2d(self.width)
        return torch.nn.Sequential(*layers)

    def build_head(self, shape):
        return Distance()
"""
SPACE = {
    "pruning": "none",
    "settings": TASK | {"episodes": 12, "eval_every": 1, "lr": {"low": 1e-4, "high": 1e-2}},
    "methods": {
        "small.py": {},
        "prototypes": {"encoder": ENCODER, "whitening": 0.5},
        "lrpabn": {"encoder": ENCODER, "whitening": 0.5, "bilinear_dim": 16},
    },
}
SWEEP = ["sweep", "space.yaml", "--pack", "pack", "--name", "birds", "--cpus-per-trial", 2]
ARCHIVES = {
    "data": ["images", "pack", "support", "queries", "hub", "bare", "small.py", "space.yaml"],
    "models": ["model", "exported", "frozen", "frozen-exported", "tuned", "on-bare", "champion"],
    "galleries": ["gallery", "gallery-exported"],
    "pages": ["paper.yaml", "paper", "inspection"],
    "workspace": ["fewsweep-workspace"],
}
COMPARISON = {
    "packs": {"drawn": "pack"},
    "methods": ["prototypes", "protonet"],
    "trials": 2,
    "seeds": 2,
    "settings": TASK | {"episodes": 4, "val_episodes": 20, "encoder": ENCODER},
}


def fewsweep(*words, **settings):
    sets = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    return json.loads(subprocess.check_output(["fewsweep", *map(str, words), *sets, "--json"]))


def write_inputs():
    draw_species(Path("images"), classes=10, images=4)
    for species in sorted(path for path in Path("images").iterdir() if path.is_dir())[:3]:
        shutil.copytree(species, Path("support", species.name))
        Path("queries").mkdir(exist_ok=True)
        Path("support", species.name, "03.png").rename(Path("queries", f"{species.name}.png"))
    torch.manual_seed(0)
    repository = Path("hub/models--pinned--tiny")
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    network, snapshot = transformers.ResNetModel(config), repository / "snapshots" / ("a" * 40)
    network.save_pretrained(snapshot)
    transformers.ViTImageProcessor(image_mean=[0.4] * 3, image_std=[0.3] * 3).save_pretrained(
        snapshot
    )
    network.save_pretrained("bare")  # with no processor's file
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("a" * 40)
    Path("small.py").write_text(METHOD)
    Path("space.yaml").write_text(json.dumps(SPACE))
    Path("paper.yaml").write_text(json.dumps(COMPARISON))


def loss_curve(method, own):
    settings = TASK | {"method": method, "val_episodes": 2, "episodes": 8, "eval_every": 1}
    settings |= {"seed": 7} | own
    fewsweep("train", "--pack", "pack", "--out", method, **settings)
    history = json.loads(Path(method, "model.json").read_text())["training"]["history"]
    return {"settings": settings, "losses": [point["train_loss"] for point in history]}


def write_models():
    short = TASK | {"episodes": 40}
    fewsweep("train", "--pack", "pack", "--out", "model", **short, method="lrpabn", bilinear_dim=16)
    fewsweep("train", "--pack", "pack", "--out", "frozen", **short, encoder=ENCODER, whitening=0.3)
    tuning = {"method": "ndpnet", "encoder": ENCODER, "tune_blocks": 1, "tune_epochs": 2}
    fewsweep("train", "--pack", "pack", "--out", "tuned", **short, **tuning)
    fewsweep("train", "--pack", "pack", "--out", "on-bare", **short, encoder="./bare")
    fewsweep("export", "model", "exported")
    fewsweep("export", "frozen", "frozen-exported")
    fewsweep("export", "models:/birds@champion", "champion")
    return {
        model: {
            "evaluate": fewsweep("evaluate", model, "--pack", "pack"),
            "predict": fewsweep("predict", model, "--support", "support", "queries"),
        }
        for model in ARCHIVES["models"]
    }


def write_galleries():
    built = fewsweep("gallery", "build", "tuned", "support", "gallery")
    fewsweep("export", "gallery", "gallery-exported")
    return {
        "counts": built["counts"],
        "predict": fewsweep("predict", "gallery", "queries"),
        "check": fewsweep("gallery", "check", "gallery"),
    }


def write_pages():
    fewsweep("inspect", "images", "--out", "inspection", "--encoder", ENCODER, "--size", 32)
    fewsweep("compare", "paper.yaml", "--name", "paper", "--out", "paper", "--cpus-per-trial", 2)
    return fewsweep("status", "paper")


def interrupt_third_trial():
    command = ["fewsweep", *map(str, SWEEP), "--trials", "5"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as sweep:
        next(line for line in sweep.stderr if line.startswith("trial 2: 2 episodes"))
        sweep.terminate()
        sweep.communicate()


def anonymous(member):
    is_litter = member.name.endswith((".lock", "__pycache__"))
    return None if is_litter else member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main(target):
    target.mkdir()
    ROOT.mkdir()
    os.chdir(ROOT)
    os.environ |= {"HF_HUB_CACHE": str(ROOT / "hub"), "OMP_NUM_THREADS": "1"}
    write_inputs()
    expected = {"root": str(ROOT)}
    expected["pack"] = fewsweep("pack", "images", "pack", "--size", 32, "--splits", "4/3/3")
    expected["curves"] = {method: loss_curve(method, own) for method, own in CURVES.items()}
    fewsweep(*SWEEP, "--trials", 2)
    expected["promote"] = fewsweep("promote", "birds")
    expected["models"] = write_models()
    expected["gallery"] = write_galleries()
    expected["comparison"] = write_pages()
    interrupt_third_trial()
    expected["stopped"] = fewsweep("status", "birds")
    for name, members in ARCHIVES.items():
        with tarfile.open(target / f"{name}.tar.xz", "w:xz") as archive:
            for member in members:
                archive.add(member, filter=anonymous)
    expected["resumed"] = fewsweep(*SWEEP, "--trials", 5)
    card = json.loads(Path("fewsweep-workspace/sweeps/birds/trials/0002/model.json").read_text())
    expected["resumed_losses"] = [point["train_loss"] for point in card["training"]["history"]]
    (target / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    shutil.rmtree(ROOT)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
