"""A gallery's threshold for "unknown", and its check, on photographs that come in groups."""

import hashlib
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from on_features import WIDTH, clusters, fitted
from PIL import Image

import fewsweep
from fewsweep import Gallery, InputError
from fewsweep.models.heads.base import FeatureShape
from fewsweep.models.methods.frn import FRN
from fewsweep.models.methods.prototypes import CosinePrototypeHead
from fewsweep.pipeline.data.episodes import is_grouped
from fewsweep.pipeline.data.pack import Pack
from fewsweep.pipeline.data.progress import no_progress
from fewsweep.pipeline.data.sampling import EpisodeShape
from fewsweep.pipeline.deployment.gallery import read_manifest
from fewsweep.pipeline.deployment.inference import Examples, UnknownScorer
from fewsweep.pipeline.deployment.leaving_out import folds, scored_folds
from fewsweep.pipeline.deployment.thresholds import fit_on_examples
from fewsweep.pipeline.training.training_record import fingerprints_of


@pytest.fixture(scope="module")
def models():
    return fitted(CosinePrototypeHead())


def stored(features, groups=None):
    checksums = [hashlib.sha256(each.numpy().tobytes()).hexdigest() for each in features]
    return Examples(features, checksums=checksums, groups=groups or [""] * len(features))


def kept(model, classes, queries, is_fitted=True):
    fit = fit_on_examples(model, classes, no_progress) if is_fitted else None
    verdicts = UnknownScorer(model, classes, None, fit)(torch.cat(queries))
    return verdicts.known(0.95).double().mean().item()


@pytest.mark.parametrize("has_calibration", [True, False])
@pytest.mark.parametrize(("way", "shot", "draws"), [(5, 5, 60), (20, 2, 40), (200, 4, 2)])
def test_it_keeps_the_share_of_classes_unlike_the_models_own(
    models, has_calibration, way, shot, draws
):
    model, shares = models[0 if has_calibration else 1], []
    for seed in range(1, draws + 1):
        # These differ less within a class than the validation classes do.
        tight = [(each + each.mean(0)) / 2 for each in clusters(way, seed, 40)]
        given = [stored(each[:shot]) for each in tight], [each[-10:] for each in tight]
        shares.append([kept(model, *given, is_fitted) for is_fitted in (True, False)])
    ours, unfitted = np.mean(shares, 0)
    # Leaving out one of two examples leaves a far noisier class, which lowers the threshold.
    assert 0.93 < ours < (0.97 if shot > 2 else 0.985) and unfitted > 0.99


def visits(seed, way=30):
    """Each class's three visits of four photographs, which differ far less within a visit."""
    random = torch.Generator().manual_seed(seed)
    scenes = torch.stack(clusters(way, seed, 4)).repeat_interleave(4, 1)
    return list(scenes + 0.1 * torch.randn(scenes.shape, generator=random))


def test_groups_keep_the_promise_on_another_visit(models):
    shares = []
    for classes in map(visits, range(1, 9)):
        queries = [each[12:] for each in classes]
        given = ([stored(each[:12], g) for each in classes] for g in (list("aaaabbbbcccc"), None))
        shares.append([kept(models[0], each, queries) for each in given])
    grouped, ungrouped = np.mean(shares, 0)
    assert grouped == pytest.approx(0.95, abs=0.025) and ungrouped < 0.8


def test_a_model_is_calibrated_across_groups():
    val = [each.repeat_interleave(4, 0) for each in clusters(30, 0, 5)]
    new = clusters(20, 1)
    given = [stored(each[:1]) for each in new], [each[1:] for each in new]
    groups = [number // 4 for number in range(600)]
    grouped, ungrouped = (fitted(CosinePrototypeHead(), val, g)[0] for g in (groups, None))
    assert kept(grouped, *given) == pytest.approx(0.95, abs=0.04)
    given = [stored(each[:10]) for each in new], [each[10:] for each in new]
    assert kept(ungrouped, *given, False) < kept(grouped, *given, False)


def test_examples_that_the_model_trained_on_do_not_set_the_threshold(models):
    classes = [stored(each[:5]) for each in clusters(10, 1)]
    for trained, photographs in ((6, 20), (10, None)):
        files = fingerprints_of(c for each in classes[:trained] for c in each.checksums)
        card = models[0].card.model_copy(deep=True)
        card.training["train_images"] = files
        fit = fit_on_examples(replace(models[0], card=card), classes, no_progress)
        assert (fit and fit.photographs) == photographs


def test_each_group_is_left_out_once_and_from_all_its_classes(models):
    groups = [["x", "x", "y", ""], ["", "y", "x"], ["x", "x"], [""] * 45]
    classes = [
        stored(each[: len(g)], g) for each, g in zip(clusters(4, 1, 45), groups, strict=True)
    ]
    asked = []
    for fold in folds(models[0], classes, no_progress):
        asked.append(set(zip(fold.labels, fold.rows, strict=True)))
        for label, query in zip(fold.labels, fold.queries, strict=True):
            assert not (fold.rest[label].features == query).flatten(1).all(1).any()
    assert any({(0, 0), (0, 1), (1, 2)} <= each for each in asked)
    assert sum(map(len, asked)) == len(set.union(*asked)) == 4 + 3 + 45


def test_leaving_out_scores_chance_on_classes_that_are_alike(models):
    right = 0
    for classes in clusters(1, seed=1, images=2000)[0].view(200, 5, 2, WIDTH, 2, 2):
        for fold, scorer in scored_folds(models[0], list(map(stored, classes)), None, no_progress):
            right += (scorer.logits(fold.queries).argmax(1) == torch.tensor(fold.labels)).sum()
    assert right / 2000 == pytest.approx(0.2, abs=0.04)


def test_a_head_that_more_examples_confuse_scores_a_class_in_parts(models):
    head = FRN().build_head(FeatureShape(WIDTH, 2, 2))
    (model, plain), new = fitted(head), clusters(20, 1)
    assert model.card.calibration.correction.sizes[-1] < 10
    assert models[0].card.calibration.correction.sizes[-1] == 15

    def accuracy(model, shot):
        scorer = UnknownScorer(model, [Examples(each[:shot]) for each in new])
        best = scorer.logits(torch.cat([each[-5:] for each in new])).argmax(1)
        return (best == torch.arange(100) // 5).double().mean()

    assert accuracy(model, 15) > max(accuracy(plain, 15) + 0.1, accuracy(model, 1))


def test_no_calibration_does_not_call_everything_known(cli, model, species, lay_out):
    lay_out("examples", {"a": species[0][:1], "b": species[7][:1]})
    assert "a rough guess" in cli("gallery", "build", model, "examples", "g").out
    noise = np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8)
    own, stranger = Gallery.open("g").predict_many([species[0][0], noise])
    assert own.known and not stranger.known


def test_calibrating_on_the_field_outlasts_changes(cli, calibrated_model, model, species, lay_out):
    classes = {f"class {n}": files for n, files in enumerate(species[10:])}
    gallery = Gallery.build(calibrated_model, {c: f[:3] for c, f in classes.items()}, "g")
    dim = {c: [np.asarray(Image.open(f)) // 4 for f in files[3:]] for c, files in classes.items()}

    def share():
        return Gallery.open("g").check(dim).known_kept

    before, counts = share(), gallery.counts
    result = gallery.calibrate(dim | {"stranger": species[0], "class 0": classes["class 0"][:3]})
    assert (result.photographs, result.counts) == (45, counts)
    assert before < 0.6 and 0.9 <= share() < 1
    gallery.add({"new": species[1]})
    assert gallery.remove("class 1").counts and read_manifest(Path("g")).fit.photographs == 40
    assert len(list(Path("g/pictures").iterdir())) == 27 + 8 + 40
    Gallery.build(model, "g", "g")
    assert 0.9 <= share() < 1
    fewsweep.export("g", "served")
    exported = read_manifest(Path("served"))
    assert exported.fit == read_manifest(Path("g")).fit and not exported.field
    assert len(list(Path("served/classes").iterdir())) == 10


def bursts(folder, species):
    """Classes of three visits. A visit has a look, and a class has none."""
    rows = ["file,label,visit"]
    for number, files in enumerate(species[:18]):
        for place, file in enumerate(files[:4]):
            Path(folder).mkdir(exist_ok=True)
            Path(folder, f"{number}-{place}.png").write_bytes(file.read_bytes())
            rows.append(f"{number}-{place}.png,class {number % 6},{number // 6}")
    Path(folder, "labels.csv").write_text("\n".join(rows))


def test_check_leaves_out_a_whole_group(cli, calibrated_model, species):
    bursts("photos", species)
    cli("gallery", "build", calibrated_model, "photos", "g")
    check = ("gallery", "check", "g", "--json")
    across, within = cli(*check).json(), cli(*check, "--no-groups").json()
    assert across["grouped"] and not within["grouped"]
    assert across["interval"][0] < 1 / 6 < across["interval"][1]
    assert within["accuracy"] > across["accuracy"] + 0.1
    assert np.ptp(across["interval"]) > 1.4 * np.ptp(within["interval"])
    fewsweep.export("g", "served")
    assert cli("gallery", "check", "served", "--json").json()["grouped"]


def test_classes_of_one_visit_are_checked_within_it_and_say_so(cli, calibrated_model, species):
    exif = Image.Exif()
    for number, files in enumerate(species[:6]):
        Path(f"photos/{number}").mkdir(parents=True)
        for place, file in enumerate(files[:4]):
            exif.update({271: "Camera", 306: f"2024:05:01 10:0{number}:0{place}"})
            Image.open(file).save(f"photos/{number}/{place}.jpg", exif=exif)
    assert "the model's own" in cli("gallery", "build", calibrated_model, "photos", "g").out
    checked = Gallery.open("g").check()
    assert (checked.queries, checked.grouped) == (24, False) and "holds only for" in repr(checked)
    fewsweep.export("g", "served")
    assert not any(b"Camera" in path.read_bytes() for path in Path("served/classes").iterdir())


def test_identical_pixels_are_one_example(cli, calibrated_model, species):
    once = {f"class {n}": files[:3] for n, files in enumerate(species[:8])}
    twice = {c: [*files, *(np.asarray(Image.open(f)) for f in files)] for c, files in once.items()}
    for name, files in twice.items():  # in another format, so that the files differ
        for number, pixels in enumerate(files[3:]):
            Image.fromarray(pixels).save(path := f"{name} {number}.bmp")
            files[3 + number] = path
    plain, doubled = (
        Gallery.build(calibrated_model, given, name).check()
        for name, given in (("a", once), ("b", twice))
    )
    assert doubled.queries == 48
    assert doubled.accuracy == pytest.approx(plain.accuracy, abs=0.1)
    assert np.ptp(doubled.interval) == pytest.approx(np.ptp(plain.interval), abs=0.05)


def test_check_warns_only_of_queries_that_the_model_trained_on(cli, calibrated_model, pack, images):
    trained = {c: sorted((images / c).iterdir()) for c in pack.manifest.splits["train"].classes[:3]}
    gallery = Gallery.build(calibrated_model, {c: f[:4] for c, f in trained.items()}, "g")
    new = {c: [Image.open(f).rotate(5) for f in files[4:]] for c, files in trained.items()}
    assert gallery.check(new).seen_images == 0
    assert gallery.check().seen_images == 12
    assert gallery.check("g").to_dict() == gallery.check().to_dict()
    overlapping = gallery.check(trained)
    assert (overlapping.queries, overlapping.seen_images) == (12, 12)


def test_crops_of_one_photograph_cannot_check_each_other(calibrated_model):
    random = np.random.default_rng(0)
    scenes = [Image.fromarray(random.integers(0, 256, (12, 12, 3), np.uint8)) for _ in range(3)]
    boxes = [(x, y, x + 144, y + 144) for x in (0, 16) for y in (0, 16)]
    crops = {str(n): [*map(each.resize((160, 160)).crop, boxes)] for n, each in enumerate(scenes)}
    gallery = Gallery.build(calibrated_model, crops, "g")
    with pytest.raises(InputError, match="only near-copies of one"):
        gallery.check()
    assert gallery.check(no_groups=True).queries == 12
    gallery.sync(crops, no_groups=True)
    assert gallery.check().queries == 12 and not gallery.check().grouped


def test_a_class_of_one_long_burst_and_one_still_can_calibrate():
    groups = [2 * number + (place == 299) for number in range(3) for place in range(300)]
    assert (
        fitted(CosinePrototypeHead(), clusters(3, 0, 300), groups)[0].card.calibration.ways[-1] == 3
    )


def test_a_class_without_visits_spoils_the_claim_of_any_score_that_has_it(
    calibrated_model, species
):
    bursts("photos", species)
    labels = Path("photos/labels.csv")
    labels.write_text(re.sub(r"(class 5,)\d", r"\1", labels.read_text()))
    assert not Gallery.build(calibrated_model, "photos", "g").check().grouped
    pack = Pack.open(Path(fewsweep.pack("photos", "p", size=32, splits="2/2/2")))
    for name, split in pack.manifest.splits.items():
        assert is_grouped(pack, name, EpisodeShape(2, 1, 2)) == ("class 5" not in split.classes)
