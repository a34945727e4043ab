"""A comparison's file, as people type it."""

import shutil
from pathlib import Path

import pytest

from fewsweep.pipeline.comparison.plan import read_plan
from helpers import contents, make_pack

SMALL = "settings: {episodes: 2, queries: 1}\n"
BASE = "packs: {a: a.pack, b: b.pack}\nmethods: [protonet]\n"


def plan(text, encoding="utf-8"):
    Path("paper/c.yaml").write_bytes(text.encode(encoding))
    return read_plan(Path("paper/c.yaml").resolve(), Path("cache"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_other_spellings_give_the_same_plan(compare, encoding):
    clean = plan(
        "packs: {a: a.pack, b: b.pack}\nmethods: [protonet, dn4]\nshots: [1, 2]\n"
        f"transfer: [[a, b]]\n{SMALL}"
    )
    typed = plan(
        "# Table 1\r\n\r\nPacks: [a.pack, b.pack]\r\nMethods:\r\n  ProtoNet:\r\n  DN4:\r\n"
        "Shot: 1, 2\r\nTrials: 8\r\nTransfer: {A: B}\r\nSettings: {Episodes: 2, queries: 1}",
        encoding,
    )
    assert (typed.design, typed.spaces) == (clean.design, clean.spaces)


def test_each_method_has_the_same_recipe_and_its_own_keys(compare):
    made = plan("packs: [a.pack]\nmethods: [frn, dn4, lrpabn_niv]\nsettings: {queries: 1, k: 2}")
    frn, dn4, row = (space.searched(*space.methods) for space in made.spaces.values())
    assert frn["encoder"] == ["conv4", "conv4_fine"] and "train_way" not in frn  # of 5 classes
    assert dn4 == frn | {"encoder": ["conv64f", "conv4_fine"], "score": ["mean", "sum"]}
    assert row.keys() - frn.keys() == {"relation_loss", "bilinear_dim", "alignment_update"}
    (ablation,) = plan(f"packs: [a.pack]\nmethods: fraenet\n{SMALL}").spaces.values()
    assert "encoder" not in ablation.domains("fraenet")
    own = "from fewsweep.models.custom import built_in\nclass Mine(built_in('ndpnet')): pass"
    Path("paper/mine.py").write_text(own)
    ours, theirs = plan(f"packs: [a.pack]\nmethods: [mine.py, ndpnet]\n{SMALL}").spaces.values()
    assert ours.searched("mine") == theirs.searched("ndpnet")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "names no packs"),
        ("packs: [", "not valid YAML"),
        ("packs: {a: a.pack}", "names no methods"),
        (BASE + "trails: 3", "Did you mean 'trials'"),
        (BASE + "episodes: 3", "under `settings`"),
        (BASE + "trials: 0", "trials=0 is not valid"),
        (BASE + "seeds: [1, 2]", "seeds has a list"),
        (BASE + "seeds: 1000000000", "less than or equal to 100"),
        (BASE + "shots: []", "make 0 cells"),
        (BASE + "settings: {method: dn4}", "under `methods`"),
        (BASE + "settings: {k: 3}", "is a setting of"),
        (BASE + "settings: {seed: [1, 2]}", "cannot be searched"),
        (BASE + "transfer: [[a, c]]", "but the packs are a, b"),
        (BASE + "transfer: [[a, a]]", "with itself"),
        (BASE + "transfer: [a]", "pairs of packs"),
        (BASE + "shots: [9]\n" + SMALL, "For protonet on 'a'"),
        ("packs: {a: a.pack, b: a.pack}\nmethods: dn4", "are the same"),
        ("packs: {a: c.pack}\nmethods: dn4", "is not a pack"),
        ("packs: {a: a.pack}\nmethods: [dn4, DN4]", "two methods are called"),
        ("packs: {a: a.pack}\nmethods: [dn4: {k: [1, 2]}, dn4: {k: [3, 4]}]", "'dn4 (k searched)'"),
        ("packs: {a: a.pack}\nmethods: [frn, dn4: {name: frn}]", "two rows would be called 'frn'"),
        ("packs: {a: a.pack}\nmethods: {dn4: {lr: 0.1}}", "same for all methods"),
        ("format: fewsweep-comparison\nversion: 2", "Upgrade fewsweep"),
        ("format: fewsweep-comparison\nversion: 1", "damaged"),
        pytest.param("#" * 100_001, "limit", id="huge"),
    ],
)
def test_a_bad_file_costs_no_trial(compare, text, cause):
    refused = compare(text)
    assert (refused.code, refused.jobs) == (2, []) and cause in refused.err
    assert not Path("out").exists() and not Path("fewsweep-workspace/comparisons").exists()


def test_a_transfer_to_classes_or_files_that_were_met_is_refused(compare, two_packs):
    file = f"packs: {{a: a.pack, c: c.pack}}\nmethods: dn4\ntransfer: [[a, c]]\n{SMALL}"
    make_pack(two_packs / "a", Path("paper/c.pack"), splits="5/5/5", seed=1)
    assert "test classes, which the two share" in compare(file).err
    for number, folder in enumerate((two_packs / "a").iterdir()):
        shutil.copytree(folder, f"renamed/{number}")
    make_pack(Path("renamed"), Path("paper/c.pack"), splits="5/5/5")
    assert "shared files under other class names" in compare(file).err


def test_a_users_own_file_in_the_output_is_not_written_over(compare):
    Path("paper/repeat.yaml").write_text(BASE + SMALL)
    assert "would be lost" in compare(file="paper/repeat.yaml", out="paper").err


@pytest.mark.slow
def test_a_comparison_replaces_only_its_own_untouched_files(compare, cli):
    file = f"packs: {{a: a.pack}}\nmethods: protonet\ntrials: 2\nseeds: 1\n{SMALL}"
    Path("out").mkdir()
    for name in ("main.tex", "protocol.tex"):
        Path("out", name).write_text("mine")
    refused = compare(file)
    assert (refused.code, refused.jobs) == (2, []) and "lost: protocol.tex." in refused.err
    Path("out/protocol.tex").unlink()
    assert compare().code == 0
    written, before = compare().json(), contents("out")
    assert before[Path("out/main.tex")] == b"mine"

    refused = cli("report", written["cells"][0]["sweep"], "--test", "--out", "out")
    assert refused.code == 2 and "report.html, tables/comparison.csv" in refused.err
    assert contents("out") == before
    for path in map(Path, [written["report"], *written["files"]]):
        original = path.read_bytes()
        path.write_bytes(original + b"% edited")
        refused = compare(file.replace("seeds: 1", "seeds: 2"))
        assert (refused.code, refused.jobs) == (2, []) and path.name in refused.err
        path.write_bytes(original)
