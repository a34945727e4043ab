"""A step of tuning an encoder's last blocks: ours, and plain PyTorch on the image files."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, RandomSampler
from torchvision import transforms
from torchvision.datasets import ImageFolder

from fewsweep.models.pretrained.names import PRETRAINED_SIZE
from fewsweep.models.pretrained.source import find_encoder, is_timm, library
from fewsweep.pipeline.data.packing import write_pack
from fewsweep.pipeline.data.plan import PackOptions, plan_pack
from fewsweep.pipeline.data.storage import LocalFolder
from fewsweep.pipeline.training.config import TrialConfig
from fewsweep.pipeline.training.fine_tuning import BATCH
from fewsweep.pipeline.training.phases.tuning import FineTuningPhase
from fewsweep.pipeline.training.process import tune_process
from fewsweep.pipeline.training.trainer import build_trainer

from .bench import CORES, Bench
from .measuring import Gauge, Timing, pace
from .rows import BenchmarkRow

ENCODERS = {"DINOv2-small": "hf:facebook/dinov2-small", "ResNet-18": "timm:resnet18.a1_in1k"}
BLOCKS, _WANTED = 2, 2.5
_CLASSES, _IMAGES = 4, 16  # of each split: whole batches, and a store that is soon written


@dataclass(frozen=True)
class TuningJob:
    images: Path
    encoder: str
    seconds: float


def tuning_rows(bench: Bench, name: str, encoder: str) -> list[BenchmarkRow]:
    with tempfile.TemporaryDirectory() as scratch:
        for split, files in bench.data.files.items():
            for folder in sorted({file.parent for file in files})[:_CLASSES]:
                (copy := Path(scratch, split, folder.name)).mkdir(parents=True)
                for file in [file for file in files if file.parent == folder][:_IMAGES]:
                    (copy / file.name).symlink_to(file)
        job = TuningJob(Path(scratch), encoder, bench.options.seconds)
        fast, plain = bench.run(ours, job), bench.run(baseline, job)
    ratio = plain.seconds / fast.seconds
    speeds = [f"{BATCH / timing.seconds:.1f} images/s" for timing in (fast, plain)]
    row = BenchmarkRow.compared(name, fast, plain)
    return [
        replace(row, ours=speeds[0], baseline=speeds[1], target=f"{_WANTED}×", met=ratio >= _WANTED)
    ]


def ours(job: TuningJob) -> Timing:
    """Without writing the store, which is done once for all trials."""
    tune_process()
    torch.set_num_threads(CORES)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        rows = (f"{each.name},{each.parent.name}" for each in job.images.glob("*/*"))
        (folder / "splits.csv").write_text("\n".join(["class,split", *rows]))
        options = PackOptions(PRETRAINED_SIZE, str(folder / "splits.csv"))
        pack = write_pack(plan_pack(job.images, options), folder / "pack")
        settings = {
            "method": "prototypes",
            "encoder": job.encoder,
            "tune_blocks": str(BLOCKS),
            "way": "2",
        }
        config, cpu = TrialConfig.parse(settings), torch.device("cpu")
        trainer = build_trainer(config, pack, LocalFolder(folder / "model"), folder, cpu)
        next(stage for stage in trainer.prepare() if stage.name.startswith("Fine-tuning"))
        phase = trainer.phases[0]
        assert isinstance(phase, FineTuningPhase)
        training, numbers, gauge = phase.build_training(), count(), Gauge("cpu")
        training.step(next(numbers))
        return gauge.timing(pace(lambda: training.step(next(numbers)), job.seconds))


def baseline(job: TuningJob) -> Timing:
    """The frozen blocks need no gradient, so autograd keeps nothing of them."""
    torch.set_num_threads(CORES)
    embed, tuned = _plain_network(job.encoder)
    prepare = transforms.Compose(
        [
            transforms.Resize((PRETRAINED_SIZE,) * 2),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )
    files = ImageFolder(job.images / "train", prepare)
    sampler = RandomSampler(files, replacement=True, num_samples=10**6)
    batches = iter(DataLoader(files, BATCH, sampler=sampler))
    classes = nn.Parameter(torch.randn(_CLASSES, embed(next(batches)[0][:1]).shape[1]))
    optimiser = torch.optim.AdamW([*tuned.requires_grad_().parameters(), classes], 2e-4)

    def step() -> None:
        images, labels = next(batches)
        optimiser.zero_grad()
        logits = 16 * F.normalize(embed(images)) @ F.normalize(classes).T
        F.cross_entropy(logits, labels).backward()
        optimiser.step()

    gauge = Gauge("cpu")
    step()
    return gauge.timing(pace(step, job.seconds))


def _plain_network(encoder: str) -> tuple[Callable[[Tensor], Tensor], nn.Module]:
    folder = find_encoder(encoder)
    if is_timm(folder):
        resnet = library("timm").create_model(f"local-dir:{folder}", pretrained=True, num_classes=0)
        return resnet.eval().requires_grad_(False), resnet.layer4[-BLOCKS:]
    dino = library("transformers").AutoModel.from_pretrained(folder).eval().requires_grad_(False)
    tuned = nn.ModuleList([*dino.encoder.layer[-BLOCKS:], dino.layernorm])
    return lambda images: dino(images).pooler_output, tuned
