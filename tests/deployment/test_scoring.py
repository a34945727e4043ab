"""Unequal classes and "unknown": on features whose classes are known, and for every method."""

from pathlib import Path

import numpy as np
import pytest
import torch
from on_features import clusters, fitted

import fewsweep
from fewsweep import Gallery, InputError
from fewsweep.models.calibration import SizeCorrection
from fewsweep.models.checkpoint import Model, load_model, read_card
from fewsweep.models.methods.dn4 import CosineNeighbourHead
from fewsweep.models.methods.protonet import PrototypeHead
from fewsweep.models.methods.prototypes import CosinePrototypeHead
from fewsweep.models.registry import METHODS
from fewsweep.pipeline.deployment import inference
from fewsweep.pipeline.deployment.inference import Examples, UnknownScorer
from fewsweep.pipeline.deployment.strangers import auroc
from helpers import CPU, TINY
from sweeps import HERE, sweep_here


@pytest.fixture(
    scope="module",
    params=[CosinePrototypeHead(), PrototypeHead(0.1), CosineNeighbourHead(1, "mean")],
    ids=["cosine", "distance", "neighbours"],
)
def models(request):
    """With a calibration, and without."""
    return fitted(request.param)


def verdicts(model, classes, sizes):
    """On the last five images of each class. Those beyond `sizes` are strangers."""
    examples = [Examples(each[:size]) for each, size in zip(classes, sizes, strict=False)]
    return UnknownScorer(model, examples)(torch.cat([each[-5:] for each in classes]))


@pytest.mark.parametrize("sizes", [[1] * 5, [10] * 5, [2] * 20, [1, 10, 4] * 4, [16] * 8, [40] * 8])
def test_the_share_asked_for_is_kept_of_new_classes(models, sizes):
    way = len(sizes)
    found = [verdicts(models[0], clusters(way + 3, seed, 45), sizes) for seed in range(1, 41)]
    known = torch.cat([each.familiarity[: 5 * way] for each in found])
    strangers = torch.cat([each.familiarity[5 * way :] for each in found])
    for share, within in ((0.95, 0.035), (0.8, 0.07)):
        assert (known >= 1 - share).double().mean() == pytest.approx(share, abs=within)
    assert auroc(known, strangers) > (0.95 if min(sizes) >= 10 else 0.75)


def recalls(model):
    """Of classes of 1, 2, 5 and 10 examples."""
    found = [verdicts(model, clusters(20, seed), [1, 2, 5, 10] * 5) for seed in range(1, 61)]
    best = torch.stack([each.probabilities.argmax(1).view(20, 5) for each in found])
    return (best == torch.arange(20)[:, None]).view(-1, 4, 5).double().mean((0, 2))


def test_the_correction_is_fair_to_the_smallest_class(models):
    calibrated, subsetting = models
    calibration = calibrated.card.calibration
    none = SizeCorrection(sizes=[1, 10], offsets=[0, 0])
    whole = {"calibration": calibration.model_copy(update={"correction": none})}
    uncorrected = Model(calibrated.network, calibrated.card.model_copy(update=whole))
    ours, theirs = recalls(calibrated), recalls(subsetting)
    assert ours[0] > recalls(uncorrected)[0] + 0.1
    # In round clusters, a mean over examples is better than any nearest neighbour.
    if not isinstance(calibrated.network.head, CosineNeighbourHead):
        assert ours.mean() > theirs.mean() and ours[0] > theirs[0]


def test_work_that_is_taken_over_changes_no_score(models, monkeypatch):
    monkeypatch.setattr(inference, "_BLOCK", 2)
    sizes = (3, 17, 3, 3, 1)
    classes = [Examples(each[:n]) for each, n in zip(clusters(5, seed=1), sizes, strict=True)]
    for model in models:
        whole = UnknownScorer(model, classes)
        for place in (0, 1, 3):
            rest = [*classes[:place], Examples(classes[place].features[1:]), *classes[place + 1 :]]
            alone, reused = (
                UnknownScorer(model, rest, e)(classes[place].features) for e in (None, whole)
            )
            torch.testing.assert_close(reused, alone)


def test_auroc_counts_pairs_and_half_of_the_ties():
    assert auroc(torch.tensor([3.0, 1.0, 2.0]), torch.tensor([2.0, 0.0])) == 4.5 / 6


def trained(pack, **settings):
    return fewsweep.train(pack=pack.folder, out="m", settings=TINY | {"episodes": 2} | settings)


@pytest.mark.slow
@pytest.mark.parametrize("is_pretrained", [False, True])
@pytest.mark.parametrize("method", sorted(METHODS.keys() - {"gnn"}))
def test_every_method_keeps_a_gallery(pack, species, encoders, method, is_pretrained):
    given = {"encoder": str(encoders / "dino"), "whitening": 0.5} if is_pretrained else {}
    model = trained(pack, method=method, **given)
    examples = {"a": species[0][:3], "b": species[7][:2], "c": species[14]}
    gallery = Gallery.build(model, examples, "g")
    before = list(gallery.predict_many(species[5], top=9))
    gallery.add({"d": species[3][0]})
    after = list(gallery.predict_many(species[5], top=9))
    assert all(0 <= one.familiarity <= 1 and len(one.top) == 4 for one in after)
    assert len({one.familiarity for one in after}) > 1
    assert gallery.predict(species[7][1]).nearest == str(species[7][1])
    assert gallery.check().queries == 13
    assert (read_card(Path(model)).calibration.correction is None) == (method == "atlnet")
    if method != "atlnet":
        assert [one.top for one in before] == [[c for c in one.top if c != "d"] for one in after]


@pytest.mark.slow
def test_a_gnn_is_refused_by_name_and_still_predicts(pack, species):
    model = trained(pack, method="gnn")
    examples = {str(number): files[:1] for number, files in enumerate(species[:5])}
    with pytest.raises(InputError, match="A gnn scores a fixed number of classes"):
        Gallery.build(model, examples, "g")
    own, other = fewsweep.predict(model, species[0][0], species[9][0], support=examples).predictions
    assert own.known and own.familiarity > other.familiarity and not Path("g").exists()


def test_evaluate_measures_unknown_on_the_same_episodes(cli, calibrated_model, model, pack):
    evaluate = ("evaluate", calibrated_model, "--pack", pack.folder, "--episodes", 30, "--json")
    usual, strict = (
        cli(*evaluate, "--unknown", *more).json() for more in ((), ("--keep-known", 0.5))
    )
    plain = cli(*evaluate, "--way", 3).json()
    assert (usual["way"], usual["accuracy"], plain["auroc"]) == (3, plain["accuracy"], None)
    assert usual["auroc"] == strict["auroc"] > 0.55
    assert usual["known_kept"] > strict["known_kept"] > 1 - strict["strangers_refused"]
    assert "leave none to be strangers" in cli(*evaluate, "--unknown", "--way", 5).err
    trials = cli("evaluate", model, "--pack", pack.folder, "--episodes", 5, "--unknown")
    assert "AUROC" in trials.out and "no calibration" in trials.err


@pytest.mark.slow
def test_a_champion_and_a_trial_are_calibrated_alike(cli, pack, species):
    sweep_here(HERE, "birds", pack, method="protonet")
    cli("promote", "birds")
    examples = {"a": species[0][:1], "b": species[7][:2]}
    cli("export", "models:/birds@champion", "champion")
    assert "Unknown, on the test classes:** AUROC 0." in Path("champion/README.md").read_text()
    trial = next(HERE.glob("sweeps/birds/trials/*"))
    assert not read_card(trial).calibration
    Gallery.build(trial, examples, "g")
    assert read_card(next(Path("g/model").iterdir())).calibration
    assert load_model(Path("champion"), CPU).card.calibration
    cli("refit", "champion", "--pack", pack.folder, "--out", "final")
    assert read_card(Path("final")).calibration == read_card(Path("champion")).calibration
    with pytest.raises(InputError, match="trained on its validation classes"):
        Gallery.build("final", examples, "h", pack=pack.folder)


def test_embeddings_give_the_nearest_example(gallery, calibrated_model, species):
    opened, files = Gallery.open("g"), sorted(Path("examples").glob("*/*"))
    queries, examples = opened.embed(species[5]), fewsweep.load_model(calibrated_model).embed(files)
    np.testing.assert_allclose(np.linalg.norm(queries, axis=1), np.ones(8), atol=1e-5)
    nearest = [str(files[place]) for place in (queries @ examples.T).argmax(1)]
    assert [one.nearest for one in opened.predict_many(species[5])] == nearest
    with pytest.raises(InputError, match="keep_known=95"):
        opened.predict(species[5][0], keep_known=95)
