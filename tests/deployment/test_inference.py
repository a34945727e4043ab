"""Every method's `Recogniser` runs as ONNX, and its export carries only the code that it runs."""

from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
import torch

import fewsweep
from fewsweep.models.calibration import LEVELS, Calibration, FamiliarityRule, SizeCorrection
from fewsweep.models.checkpoint import Card, Model
from fewsweep.models.network import Network
from fewsweep.models.preprocessing import Preprocessing
from fewsweep.models.registry import METHODS
from fewsweep.pipeline.deployment import onnx_graph
from fewsweep.pipeline.deployment.inference import Examples, Recogniser, UnknownScorer, encode
from helpers import make_trainer

WITH_GALLERY = sorted(METHODS.keys() - {"gnn"})
VARIANTS = [
    ("lrpabn", {"transform": "pairwise", "bilinear_dim": 16}),
    ("ndpnet", {"ranking": "absolute_rank", "k": 2}),
]
SIDE = 38


def pixels(count, seed):
    """Noise around a colour of each image's own, so that even a random network tells them apart."""
    random = torch.Generator().manual_seed(seed)
    colours = torch.randint(192, (count, 1, 1, 3), generator=random)
    return (colours + torch.randint(64, (count, SIDE, SIDE, 3), generator=random)).byte()


def untrained(method, view="crop", **settings):
    torch.manual_seed(0)
    network = Network(METHODS[method](**settings), 32)
    images = Preprocessing(size=32, stored_size=SIDE, view=view, crop=False)
    with torch.no_grad():  # so that batch norm has these images' statistics
        for _ in range(20):
            network.encode(images.evaluation_view(pixels(4, 0)))
    card = Card(method=method, settings={}, preprocessing=images, weights_sha256="", training={})
    return Model(network.eval(), card)


def calibrated(model, scores, known, is_corrected=True):
    """A class of more than two examples is scored in parts."""
    sizes = SizeCorrection(sizes=[1, 2], offsets=[0, 0.01])
    rule = FamiliarityRule(scores=scores, correction=sizes, contrast=0.5, temperature=1)
    correction = sizes if is_corrected else None
    calibration = Calibration(correction=correction, rule=rule, ways=[3], known=[known])
    return Model(model.network, model.card.model_copy(update={"calibration": calibration}))


def assert_traces(model, scores, int8=False):
    """`scores` are those that familiarity is read from, or None for no calibration."""
    classes = [Examples(each) for each in encode(model, pixels(6, 1)).split([1, 2, 3])]
    if scores:
        known = [np.linspace(-reach, reach, len(LEVELS)).tolist() for reach in (30, 40)]
        model = calibrated(model, scores, known, model.card.method != "atlnet")
    recogniser = Recogniser(model, classes)
    found = onnx_graph.run(onnx_graph.traced(recogniser, int8), pixels(5, 3))
    for ours, theirs in zip(found, recogniser(pixels(5, 3)), strict=True):
        # An untrained head's scores differ little, so the tolerance follows their spread.
        tolerance = (0.2 if int8 else 0.01) * theirs.std(0).max().item()
        torch.testing.assert_close(ours.double(), theirs, rtol=0, atol=tolerance + 1e-7)
    assert len(found.probabilities[:, 0].unique()) == len(found.familiarity.unique()) == 5


@pytest.mark.parametrize(("method", "settings"), [*((m, {}) for m in WITH_GALLERY), *VARIANTS])
def test_an_onnx_graph_holds_for_other_images(method, settings):
    scores = "cosine" if method == "atlnet" else "head"
    assert_traces(untrained(method, **settings), None if settings else scores)


@pytest.mark.parametrize(
    ("encoder", "is_fine_tuned"),
    [("dino", False), ("dino", True), ("cnn", False), ("fixed", False)],
)
def test_a_pretrained_encoder_is_traced(encoders, encoder, is_fine_tuned):
    model = untrained("prototypes", "resize", encoder=str(encoders / encoder))
    pretrained = model.network.pretrained
    pretrained.fit_whitening(encode(model, pixels(6, 4)).mean((2, 3)), [3, 3], 0.5)
    if is_fine_tuned:
        weights = pretrained.shared_backbone.private_copy().named_parameters()
        pretrained.set_tuned({name: 3 * each for name, each in weights if ".mlp." in name})
        assert pretrained.tuned
    assert_traces(model, "adjusted_cosine", int8=encoder == "cnn")


def test_familiarity_is_the_level_of_a_known_quantile_even_among_ties():
    model = untrained("prototypes")
    classes = [Examples(each) for each in encode(model, pixels(3, 1)).split(1)]
    query = encode(model, pixels(1, 2))
    cosines = torch.cat([each.embeddings for each in classes]) @ Examples(query).embeddings.T
    rule = calibrated(model, "head", [[0] * len(LEVELS)] * 2).card.calibration.rule
    evidence = rule.evidence(10 * cosines.T.double()).item()

    def familiarity(offsets):
        known = [[evidence + offset for offset in offsets]] * 2
        return UnknownScorer(calibrated(model, "head", known), classes)(query).familiarity.item()

    for place, level in enumerate(LEVELS):
        assert familiarity(np.arange(len(LEVELS)) - place) == pytest.approx(level, abs=1e-4)
    assert familiarity([-1] * len(LEVELS)) == pytest.approx(1)
    assert familiarity([1] * len(LEVELS)) == pytest.approx(0)


@pytest.mark.parametrize("method", [*METHODS, "fraenet"])
def test_an_export_runs_on_the_code_that_it_carries(pack, species, tmp_path, method):
    list(make_trainer(pack, tmp_path / "m", method=method, episodes=1, val_episodes=2).run())
    fewsweep.export("m", "out")
    rows = [(files[0].read_bytes(), str(label)) for label, files in enumerate(species[:5])]
    table = pd.DataFrame([*rows, (rows[0][0], None)], columns=["image", "label"])
    assert len(mlflow.pyfunc.load_model("out").predict(table)["scores"][0]) == 5

    def carried(folder):
        return {path.stem for path in Path("out").glob(f"code/*/{folder}/[a-z]*.py")}

    own = {"pabn": {"pabn", "lrpabn"}, "fraenet": {"ndpnet"}}.get(method, {method})
    assert carried("models/methods") == {"base", "prototypes", *own}
    assert carried("models/pretrained") == {"identity", "names"}
    assert carried("pipeline/*") == {"gallery", "inference", "labelling", "served"}
    assert "nearest_triton" not in carried("models/kernels")
