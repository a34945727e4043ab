"""`inspect`, and the fixes that it leads to."""

import csv
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from browser import chromium
from fewsweep.pipeline.data.packing import write_pack
from fewsweep.pipeline.data.plan import PackOptions, plan_pack
from fewsweep.pipeline.inspection.near_copies import SIDE, agreement
from fewsweep.pipeline.inspection.wrong_labels import fit_labels
from fewsweep.pipeline.workspace import Workspace
from helpers import noise_folders
from sweeps import HERE

NAMES = ["<b>&_%$=1+1", "=1+1", "007", "c", "d", "e"]


def texture(random, tint=(128, 128, 128)):
    """Detail at several scales, as a photograph has."""
    layers = (random.normal(0, 9, (side, side)).astype(np.float32) for side in (4, 10, 24))
    grey = sum(np.asarray(Image.fromarray(each).resize((96, 96))) for each in layers)
    return Image.fromarray((grey[..., None] + tint).clip(0, 255).astype(np.uint8))


@pytest.fixture
def photos():
    """A colour for each class, with one wrong label, a leak and a copy."""
    random = np.random.default_rng(0)
    for place, name in enumerate(NAMES):
        Path("photos", name).mkdir(parents=True)
        tint = [190 if (place + 1) >> bit & 1 else 60 for bit in range(3)]
        for number in range(12):
            texture(random, tint).save(f"photos/{name}/{number}.png")
    shutil.move("photos/=1+1/0.png", f"photos/{NAMES[0]}/stray.png")
    Image.open("photos/c/0.png").crop((6, 2, 92, 88)).save("photos/e/leak.jpg", quality=80)
    Image.open("photos/d/0.png").resize((60, 60)).save("photos/d/small.jpg")
    splits = ["train"] * 4 + ["val", "test"]
    Path("s.csv").write_text(
        "\n".join(["class,split", *map(",".join, zip(NAMES, splits, strict=True))])
    )
    return ["photos", "--splits", "s.csv", "--size", 32]


@pytest.mark.slow
def test_from_a_folder_to_a_mended_pack(cli, photos, encoders):
    before = {path: path.stat().st_ctime_ns for path in Path("photos").rglob("*")}
    inspect = ["inspect", *photos, "--encoder", encoders / "resnet", "--out", "out"]
    found = cli(*inspect, "--json").json()
    assert {(s["image"], s["suggested"]) for s in found["suspects"][:2]} == {
        (f"{NAMES[0]}/stray.png", "=1+1"),
        ("e/leak.jpg", "c"),
    }
    assert found["near_copies"][0] == ["c/0.png", "e/leak.jpg"] and found["leaks"] == 1
    assert list(map(sorted, found["near_copies"][1:])) == [["d/0.png", "d/small.jpg"]]

    again = cli(*inspect)
    assert "Encoding" not in again.err
    packed = cli(*shlex.split(again.out.splitlines()[-1])[1:], "--json").json()
    assert packed["counts"] == {
        "train": dict.fromkeys(NAMES[:4], 12),
        "val": {"d": 12},
        "test": {"e": 12},
    }
    assert before == {path: path.stat().st_ctime_ns for path in Path("photos").rglob("*")}

    cli(*inspect[:-1], "second", "--fixes", "out/fixes.csv")
    twice = cli("pack", photos[0], "p", *photos[1:], "--fixes", "second/fixes.csv", "--json")
    assert twice.json()["digest"] == packed["digest"]

    rows = list(csv.reader(Path("out/fixes.csv").read_text("utf-8-sig").splitlines()))
    assert not any(cell.startswith("=") for row in rows for cell in row)
    Path("out/fixes.csv").write_text("image,action")
    assert "has been edited" in cli(*inspect).err


@pytest.fixture
def inspect(cli, photos, encoders):
    """Runs the command, and gives the rows of its fixes by image."""

    def run(out, *options):
        assert (
            cli("inspect", *photos, "--encoder", encoders / "resnet", "--out", out, *options).code
            == 0
        )
        lines = Path(out, "fixes.csv").read_text("utf-8-sig").splitlines()
        return {row["image"]: row for row in csv.DictReader(lines)}

    return run


@pytest.fixture
def fixed(cli, photos):
    """Packs with a file of fixes, and gives the result."""
    return lambda path: cli("pack", photos[0], "p", *photos[1:], "--fixes", path, "--json").json()


@pytest.mark.slow
def test_decisions_on_the_page_are_saved_and_packed(inspect, fixed, tmp_path):
    odd = '@é, "x" <script>.png'
    Path("photos/007/0.png").rename(f"photos/=1+1/{odd}")
    rows, stray, odd = inspect("out"), f"{NAMES[0]}/stray.png", f"=1+1/{odd}"
    (spare,) = {"d/0.png", "d/small.jpg"} & rows.keys()
    (best,) = {"d/0.png", "d/small.jpg"} - {spare}
    saved = tmp_path / "fixes.csv"

    with chromium() as browser:

        def controls(image):
            return [each for each in browser.all("fieldset") if each.accessible_name == image]

        def actions(image):
            chosen = (each.find_element(By.CSS_SELECTOR, ":checked") for each in controls(image))
            return [each.get_attribute("value") for each in chosen]

        def decide(image, action, label=None):
            control = controls(image)[0]
            control.find_element(By.CSS_SELECTOR, f"[value={action}]").send_keys(" ")
            if label:
                Select(control.find_element(By.TAG_NAME, "select")).select_by_visible_text(label)

        downloads = {"behavior": "allow", "downloadPath": str(tmp_path)}
        browser.execute_cdp_cmd("Browser.setDownloadBehavior", downloads)
        browser.get((tmp_path / "out/inspection.html").as_uri())
        assert NAMES[0] in browser.texts("bdi") and not browser.all("bdi *")
        widths = browser.execute_script("return [...document.images].map(i => i.naturalWidth)")
        assert len(widths) >= 14 and all(widths)
        small = (picture := browser.all("img")[0]).size["width"]
        picture.click()
        assert picture.size["width"] > 2 * small

        assert actions("e/leak.jpg") == ["drop", "drop"] and actions(best) == ["keep"]
        decide(stray, "keep")
        decide(odd, "relabel", NAMES[0])
        decide("e/leak.jpg", "relabel", "=1+1")
        decide(spare, "keep")
        decide(best, "drop")
        browser.refresh()
        assert actions("e/leak.jpg") == ["relabel", "relabel"]
        browser.press("#save")
        browser.wait(saved.exists)

    table = list(csv.reader(saved.read_text("utf-8-sig").splitlines()))
    assert not any(cell.startswith(("=", "@")) for row in table for cell in row)
    plan = plan_pack(Path("photos"), PackOptions(splits="s.csv", fixes=saved))
    changed = {plan.relative(fix.file): fix.new for fix in plan.fixes if fix.new != fix.old}
    assert changed == {odd: NAMES[0], "e/leak.jpg": "=1+1", best: None}
    assert fixed(saved)["counts"]["train"] == {NAMES[0]: 14, "=1+1": 12, "007": 11, "c": 12}


def test_every_decision_carries_over(inspect, fixed):
    rows, stray = inspect("first"), f"{NAMES[0]}/stray.png"
    (copy,) = {"d/0.png", "d/small.jpg"} & rows.keys()
    assert [rows[name]["action"] for name in (stray, copy)] == ["relabel", "drop"]
    rows[stray]["action"] = rows[copy]["action"] = "keep"
    rows["e/leak.jpg"] |= {"action": "relabel", "suggested": "c"}
    rows["007/3.png"] = {"image": "007/3.png", "action": "drop"}
    with Path("mine.csv").open("w") as file:
        writer = csv.DictWriter(file, rows[stray])
        writer.writeheader()
        writer.writerows(rows.values())
    for out, given in (("second", "mine.csv"), ("third", "second/fixes.csv")):
        again = inspect(out, "--fixes", given)
        assert all(again[name]["action"] == row["action"] for name, row in rows.items())
        assert again["e/leak.jpg"]["suggested"] == "c"
    assert fixed("third/fixes.csv")["counts"]["train"][NAMES[0]] == 13


def test_a_plain_list_of_labels_does_not_keep_a_leak(inspect):
    Path("labels.csv").write_text("image,label\nc/0.png,c\ne/leak.jpg,e")
    assert inspect("out", "--fixes", "labels.csv")["e/leak.jpg"]["action"] == "drop"


def test_a_photograph_under_two_classes_is_never_kept_under_the_wrong_one(inspect, fixed):
    wrong = {"007/same.png", "e/same.png", "alone/cut.png"}
    shutil.copy("photos/c/1.png", "photos/007/same.png")
    shutil.copy("photos/c/2.png", "photos/e/same.png")
    Path("photos/alone").mkdir()
    Image.open("photos/d/5.png").crop((6, 2, 92, 88)).save("photos/alone/cut.png")
    Path("s.csv").write_text(Path("s.csv").read_text() + "\nalone,train")
    inspect("out")
    assert wrong <= fixed("out/fixes.csv")["left_out"].keys()


def test_a_name_with_a_backslash_is_fixed(inspect, fixed):
    Path("photos/e/leak.jpg").rename("photos/e/old\\leak.jpg")
    inspect("out")
    assert fixed("out/fixes.csv")["left_out"]["e/old\\leak.jpg"] == "dropped by fixes.csv"


def test_changed_data_leaves_one_pack_and_those_of_sweeps(inspect):
    def packs():
        return {path.parent for path in HERE.rglob("manifest.json")}

    plan = plan_pack(Path("photos"), PackOptions(size=32, splits="s.csv"))
    swept = write_pack(plan, Workspace(HERE).pack("photos", plan.digest)).folder
    inspect("out")
    assert {path.resolve() for path in packs()} == {swept}
    for number in (3, 4):
        Path(f"photos/c/{number}.png").unlink()
        inspect("out")
    assert len(packs()) == 2 and (swept / "manifest.json").exists()


def test_a_model_of_ones_own_and_identical_files(cli, photos, model):
    shutil.copy("photos/c/1.png", "photos/d/same.png")
    found = cli("inspect", *photos, "--model", model, "--out", "photos/out", "--json").json()
    assert ["c/1.png", "d/same.png"] in found["near_copies"][: found["leaks"]]
    assert cli("pack", photos[0], "p", *photos[1:], "--json").json()["layout"] == "class folders"
    assert (
        "not both" in cli("inspect", "photos", "--out", "o", "--model", model, "--encoder", "x").err
    )
    assert "is not pretrained" in cli("inspect", *photos, "--out", "o", "--encoder", "conv4").err


def test_wrong_labels_come_first_though_other_directions_vary_more():
    torch.manual_seed(0)
    labels = torch.arange(20).repeat_interleave(20)
    spread = torch.cat([torch.full((4,), 12.0), torch.ones(28)])
    embeddings = (torch.randn(20, 32) * 1.2)[labels] + torch.randn(400, 32) * spread
    given, wrong = labels.clone(), torch.arange(0, 400, 21)
    given[wrong] = (labels[wrong] + 7) % 20
    given[-2] = 20  # alone in its class, so there is nothing to judge it by
    fit = fit_labels(embeddings, given)
    assert set(fit.scores.topk(len(wrong)).indices.tolist()) == set(wrong.tolist())
    assert (fit.rivals[wrong] == labels[wrong]).float().mean() > 0.9 and fit.scores[
        -2
    ] == -torch.inf


def test_crops_agree_and_other_or_blank_pictures_do_not():
    def grey(pictures):
        return torch.tensor(np.stack([p.convert("L").resize((SIDE, SIDE)) for p in pictures]))

    random = np.random.default_rng(0)
    wholes = [texture(random) for _ in range(20)]
    cuts = (random.integers(0, 13, 4) * [1, 1, -1, -1] + [0, 0, 96, 96] for _ in wholes)
    parts = [picture.crop(tuple(cut)) for picture, cut in zip(wholes, cuts, strict=True)]
    assert agreement(grey(wholes), grey(parts)).min() > 0.85
    assert agreement(grey(parts), grey(wholes)).min() > 0.85
    assert agreement(grey(wholes), grey(parts).roll(1, 0)).max() < 0.5
    assert agreement(*torch.full((2, 1, SIDE, SIDE), 200)).item() == 0


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        ("image,label\na/0.png,007", {"a": 1, "007": 3}),
        ("Fixes\r\n\r\nImage;Label;Suggested;Action\r\na\\0.png;A;7;Relabel", {"a": 1, "007": 3}),
        ("image,label,suggested,action\na/0.png,a,007,keep\na/1.png,a,,drop", {"a": 1, "007": 2}),
        ("image,label,suggested,action\na/0.png,007,007,keep", "put that under `suggested`"),
        ("image,label\na/9.png,007", "no labelled image 'a/9.png'"),
        ("image,label\na/0.png,008", "Did you mean '007'"),
        ("image,action\na/0.png,yes", "Use relabel, drop or keep"),
        ("image,suggested\na/0.png,", "has no class under `suggested`"),
        ("image,label\na/0.png,007\na/0.png,a", "line 3: 'a/0.png' has another fix"),
    ],
)
def test_fixes_as_people_edit_them(cli, text, outcome):
    noise_folders(Path("top"), {"a": 2, "007": 2})
    Path("f.csv").write_bytes(text.encode())
    packed = cli(
        "pack", "top", "p", "--size", 32, "--splits", "2/0/0", "--fixes", "f.csv", "--json"
    )
    if isinstance(outcome, str):
        assert packed.code == 2 and outcome in packed.err
    else:
        assert packed.json()["counts"]["train"] == outcome
