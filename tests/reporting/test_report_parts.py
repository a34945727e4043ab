"""The numbers behind a report's tables and figures."""

import csv
import io

import numpy as np
import pytest
import torch
from markdown_it import MarkdownIt
from scipy import stats

from fewsweep.models.heads.base import FeatureShape, Support
from fewsweep.models.heads.projected import ProjectedHead, ProjectedSettings
from fewsweep.models.network import Network
from fewsweep.pipeline.data.manifest import SplitOrigin
from fewsweep.pipeline.reporting.report import paper_table
from fewsweep.pipeline.reporting.report.drawing import label
from fewsweep.pipeline.reporting.report.importance import SURE, additive_effects, importance
from fewsweep.pipeline.reporting.report.leaderboards import findings, leaderboards, saved_by_pruning
from fewsweep.pipeline.reporting.report.model_figures import (
    comparative_features,
    confusions,
    matches,
)
from fewsweep.pipeline.reporting.report.parts import Table, comma_separated, latex, markdown
from fewsweep.pipeline.reporting.report.search_figures import against_settings, compute_at_ends
from fewsweep.pipeline.search.scheduler import final_score
from fewsweep.pipeline.training.config import TrialConfig
from fewsweep.search_spaces.reader import read_space
from fewsweep.search_spaces.space import Range
from helpers import evaluation
from sweeps import made_up_sweep

BEST = (0.9, 0.5, 0.7, 0.6, 0.8)
ENDINGS = [
    ("complete", (0.89, 0.49, 0.689, 0.591, 0.79), 8, {}),  # a point behind on every class
    ("complete", BEST, 8, {}),
    ("complete", (0.6, 0.7, 0.5, 0.8, 0.7), 8, {}),  # four behind, by luck with the classes
    ("pruned", (1.0,) * 5, 2, {}),
    ("failed", BEST, 1, {}),
    ("unfinished", BEST, 0, {}),
    ("complete", (1.0,) * 5, 8, {"encoder": "timm:resnet18.a1_in1k"}),
]


def test_ties_go_by_classes_and_other_trials_are_kept_apart():
    tables = {table.name: table for table in leaderboards(made_up_sweep(ENDINGS))}
    listed = {name: [row["trial"] for row in table.records] for name, table in tables.items()}
    assert listed == {
        "leaderboard": [1, 0, 2],
        "leaderboard-pretrained": [6],
        "pruned": [3],
        "failed": [4],
        "unfinished": [5],
    }
    assert [row["Verdict"] for row in tables["leaderboard"].rows] == [
        "best",
        "worse",
        "within noise",
    ]
    tied = tables["leaderboard"].records[2]
    expected = stats.ttest_rel(BEST, ENDINGS[2][1]).confidence_interval(1 - 2 * 0.04 / 3)
    assert (tied["behind_low"], tied["behind_high"]) == pytest.approx(tuple(expected))


def test_each_method_gets_a_sentence_on_its_defaults():
    def finding(*endings):
        return findings(made_up_sweep([("complete", each, 8, {}) for each in endings]))[0]

    steady, lucky = ENDINGS[0][1], ENDINGS[2][1]
    assert finding(steady, BEST) == (
        "ndpnet: the search beat its defaults by 1.0 points. Trial 1, the best of 2, scores 70.0% "
        "on validation, and the defaults 69.0%."
    )
    assert "4.0 points above its defaults, which is within noise" in finding(lucky, BEST)
    assert "did not beat its defaults, which score 70.0%" in finding(BEST, steady)
    assert "only its defaults have run" in finding(BEST)


def test_a_sweep_without_scores_by_class_gets_no_verdicts():
    sweep = made_up_sweep(ENDINGS[:2])
    for trial in sweep.trials:
        trial.history[0].__dict__["by_class"] = ()
    (table,) = leaderboards(sweep)
    assert [row["Verdict"] for row in table.rows] == ["best", ""]
    assert "no verdict" in table.notes[-1]


def test_only_pruning_saves_episodes_and_all_trials_cost_compute():
    sweep = made_up_sweep(ENDINGS)
    assert saved_by_pruning(sweep) == 6 / 48
    assert compute_at_ends(sweep) == {0: 1, 1: 2, 2: 3, 6: 6}


def test_importance_goes_by_the_size_of_an_effect():
    def sizes(score):
        grid = read_space("alignment").grid("lrpabn")
        endings = [("complete", (score(point),), 8, {"method": "lrpabn"} | point) for point in grid]
        (part,) = importance(made_up_sweep(endings, "alignment"))
        if isinstance(part, str):
            return {}
        (panel,) = part.drawing.axes
        keys = (text.get_text() for text in panel.get_yticklabels())
        return dict(zip(keys, (bar.get_width() for bar in panel.patches), strict=True))

    def score(point):
        return (
            0.6
            - 0.3 * (point["alignment_loss"] == "cos")
            + 0.002 * (point["transform"] == "shared")
        )

    largest, *others = sizes(score).items()
    assert largest == ("alignment_loss", pytest.approx(30, abs=0.5))
    assert max(points for _, points in others) < 0.5
    assert sizes(lambda point: 0.5) == {}


def test_only_a_setting_that_the_trials_tell_apart_is_sure():
    """Twins always change together, and `lr` is best in the middle of its range."""
    random = np.random.default_rng(0)
    domains = {key: ["on", "off"] for key in ("real", "twin", "other_twin", "idle", "partial")}
    domains |= {"lr": Range(low=1e-4, high=1e-2, log=True), "k": [1, 3, 5]}
    points, scores = [], []
    for _ in range(20):
        real, twin, idle, partial = map(str, random.choice(["on", "off"], 4))
        power = random.uniform(-1, 1)
        point = {"real": real, "twin": twin, "other_twin": twin, "idle": idle, "k": 3}
        points.append(
            point | {"lr": 1e-3 * 10**power} | ({"partial": partial} if power > 0 else {})
        )
        scores.append(
            4 * (real == "on") + 6 * (twin == "on") - 5 * power**2 + random.normal(0, 0.5)
        )
    effects = additive_effects(domains, points, scores)
    assert {key for key, effect in effects.items() if effect.chance >= SURE} == {"real", "lr"}
    assert effects["real"].size == pytest.approx(4, abs=0.6)
    assert effects["twin"].size + effects["other_twin"].size == pytest.approx(6, abs=0.6)
    assert max(effects[key].size for key in ("idle", "partial", "k")) < 0.3


def test_a_grid_shows_an_effect_that_is_no_parabola_and_a_small_one_beside_it():
    domains = {"k": [1, 3, 5, 7, 9], "learn_factors": [False, True]}
    points = [{"k": k, "learn_factors": learn} for k in domains["k"] for learn in (False, True)]
    scores = [10 * (point["k"] == 3) + 3 * point["learn_factors"] for point in points]
    sizes, chances = zip(*additive_effects(domains, points, scores).values(), strict=True)
    assert sizes == pytest.approx((10, 3), abs=0.1) and min(chances) >= SURE


def test_a_pruned_trial_is_credited_with_what_others_went_on_to_gain():
    complete, pruned = made_up_sweep(
        [("complete", (0.6,), 8, {}), ("pruned", (0.3,), 2, {})]
    ).trials
    history = (evaluation(1, 0.3), evaluation(2, 0.35), *complete.history)
    complete = complete.model_copy(update={"history": history})
    assert [final_score(t, [complete]) for t in (complete, pruned)] == pytest.approx([0.6, 0.55])


def test_a_key_may_be_a_word_for_one_method_and_a_range_for_another():
    sweep = made_up_sweep([("complete", (0.4,), 8, {"method": m}) for m in ("lrpabn", "ndpnet")])
    sweep.record.space.methods["lrpabn"]["alpha"] = ["rbf", "linear"]
    sweep.trials[0].params["alpha"] = "rbf"
    (panel,) = (p for p in against_settings(sweep)[0].drawing.axes if p.get_xlabel() == "alpha")
    assert [text.get_text() for text in panel.get_xticklabels()] == ["rbf", "linear", "1"]


def test_long_names_keep_both_ends():
    assert label("Red-tailed Hawk (Light morph immature)", 20) == "Red-taile… immature)"
    assert label("Arctic Tern", 6, 2) == "Arctic\nTern"


def test_each_trial_is_drawn_at_its_own_setting():
    lrpabn = {"method": "lrpabn", "bilinear_dim": 64, "alignment_loss": "cos"}
    sweep = made_up_sweep([("complete", (0.4,), 8, lrpabn), ("pruned", (0.3,), 1, {"k": 5})])
    (figure,) = against_settings(sweep)
    found = {}
    for panel in figure.drawing.axes[:3]:
        ((x, y),) = np.concatenate([line.get_xydata() for line in panel.lines])
        found[panel.get_xlabel()] = panel.get_xticklabels()[round(x)].get_text(), round(y)
    assert found == {"bilinear_dim": ("64", 40), "alignment_loss": ("cos", 40), "k": ("5", 30)}


def test_confusion_is_a_share_of_the_episodes_that_had_both():
    classes = np.array([[2, 0], [1, 2], [0, 2]])
    chosen = np.array([[[1, 1], [1, 1]], [[0, 0], [1, 0]], [[0, 1], [0, 1]]])
    shares, meetings = confusions(classes, chosen, 3)
    assert shares[[2, 0, 2, 1], [0, 2, 1, 2]].tolist() == [0.75, 0.25, 0.5, 0]
    assert (meetings[0, 2], meetings[0, 1]) == (2, 0)


def test_a_planted_patch_is_the_first_match():
    torch.manual_seed(0)
    examples, query = torch.randn(4, 64, 3, 3), torch.randn(64, 3, 3)
    examples[3, :, 2, 1] = query[:, 0, 2]
    examples[::2, :, 0, 0] = query[:, 1, 1]  # in both classes, so it speaks for neither
    head = ProjectedHead(FeatureShape(64, 3, 3), ProjectedSettings())
    assert matches(head, Support(examples, (2, 2)), query, own=1)[0] == (2, 1, 7)


@pytest.mark.parametrize(
    ("settings", "width"),
    [
        ({"method": "lrpabn", "bilinear_dim": 8}, 8),
        ({"method": "lrpabn", "bilinear_dim": 8, "transform": "pairwise"}, 8),
        ({"method": "hybrid", "bilinear_dim": 8}, 8),
        ({"method": "relationnet"}, 256),
    ],
)
@torch.no_grad()
def test_comparative_features_have_one_row_for_each_query(settings, width):
    network = Network(TrialConfig.parse(settings).method, 32).eval()
    support, queries = network.encode_episode(torch.rand(10, 3, 32, 32), (1, 1, 1))
    features = comparative_features(network.head, support, queries)
    assert features.shape == (7, 3 * width)
    alone = comparative_features(network.head, support, queries[4:5])
    torch.testing.assert_close(features[4:5], alone, atol=1e-4, rtol=1e-3)


def test_published_figures_are_marked_by_what_differs(pack):
    figure = next(f for f in paper_table.published(["lrpabn"]) if (f.data, f.shot) == ("dogs", 1))
    assert figure == ("lrpabn-4", "lrpabn_cpt", "dogs", 1, 0.4572, 0.0075)
    origin = SplitOrigin(description="dogs-dn4, as published with DN4", official=True)
    whole = {"train": pack.manifest.splits["train"].model_copy(update={"counts": [20_500]})}
    dogs = pack.manifest.model_copy(update={"size": 84, "split_origin": origin, "splits": whole})
    assert (paper_table.data_set(dogs), paper_table.data_set(pack.manifest)) == ("dogs", None)

    def differences(manifest, **settings):
        config = TrialConfig.parse({"method": "lrpabn", "protocol": "lrpabn-2", **settings})
        return paper_table.differences(figure, manifest, [config])

    assert differences(dogs, seed=3) == []
    assert differences(dogs, transform="none") == ["the method's own settings"]
    assert differences(dogs, episodes=3000) == ["other training (protocol=lrpabn-2)"]
    assert differences(pack.manifest.model_copy(update={"crop": True})) == [
        "20,580 images",
        "another split of the classes (dogs-dn4)",
        "84 px images",
        "uncropped images",
    ]


def test_text_stays_text_in_each_format():
    texts = ["<b>&_%$=1+1", "=1+1", "[1] a|b --\\x{^~#}", "*`a`*"]
    rows = [{"name": text, "gap": "-1.5 ± 2"} for text in texts]
    table = Table("t", "T", rows, [{"name": text, "gap": -1.5} for text in texts], texts[:1])
    assert list(csv.reader(io.StringIO(comma_separated(table))))[1:3] == [
        ["<b>&_%$=1+1", "-1.5"],
        ["'=1+1", "-1.5"],
    ]
    assert latex(table).splitlines()[5:8] == [
        r"\textless{}b\textgreater{}\&\_\%\$=1+1 & -1.5 $\pm$ 2 \\",
        r"=1+1 & -1.5 $\pm$ 2 \\",
        r"{[}1{]} a\textbar{}b -{}-\textbackslash{}x\{\textasciicircum{}\textasciitilde{}\#\}"
        r" & -1.5 $\pm$ 2 \\",
    ]
    tokens = MarkdownIt().enable("table").parse(markdown(table))
    spans = [span for token in tokens for span in token.children or []]
    assert {span.type for span in spans} == {"text"}
    assert [span.content for span in spans[2::2]] == [*texts, texts[0]]
