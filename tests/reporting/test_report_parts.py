"""The numbers behind a report's tables and figures."""

import csv
import io
from dataclasses import replace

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
from fewsweep.pipeline.reporting.report.importance import effects_of, importance, importances
from fewsweep.pipeline.reporting.report.leaderboards import findings, leaderboards, saved_by_pruning
from fewsweep.pipeline.reporting.report.model_figures import (
    comparative_features,
    confusions,
    matches,
)
from fewsweep.pipeline.reporting.report.parts import Table, comma_separated, latex, markdown
from fewsweep.pipeline.reporting.report.search_figures import (
    against_settings,
    compute_at_ends,
    factor_plane,
)
from fewsweep.pipeline.search.distinct import distinct_points, every_point
from fewsweep.pipeline.search.points import default_point
from fewsweep.pipeline.search.scheduler import final_score
from fewsweep.pipeline.training.config import TrialConfig
from fewsweep.search_spaces.reader import read_space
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
        "ndpnet: the search beat its defaults by 1.0 points (96% interval 0.9 to 1.1, with 5 "
        "classes weighed equally). Trial 1, the best of 2, scores 70.0% ± 1.0 on validation, "
        "and the defaults 69.0% ± 1.0."
    )
    assert "gain on its defaults is 4.0 points (96% interval -" in finding(lucky, BEST)
    assert "equally), which is within noise" in finding(lucky, BEST)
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


def test_importance_is_what_the_best_trial_loses_with_a_key_put_back():
    space = read_space("alignment")
    default = default_point(space, "lrpabn")
    points = distinct_points(space, [("lrpabn", default), *every_point(space)])

    def score(point):
        return 0.6 + 0.1 * (point["alignment_loss"] == "niv") - 0.3 * (point["transform"] == "none")

    endings = [("complete", (score(p),), 8, {"method": method} | p) for method, p in points]
    sweep = made_up_sweep(endings, "alignment")
    assert sweep.best.params["transform"] == default["transform"]
    worst, put_back = importances(sweep, sweep.best)
    assert worst[:3] == ("transform", "none", pytest.approx(0.3, abs=0.04))
    assert put_back[:3] == ("alignment_loss", "cpt", pytest.approx(0.1, abs=0.04))
    assert 0 < worst.margin < worst.loss
    (panel,) = importance(sweep)[0].drawing.axes
    assert [bar.get_facecolor()[3] for bar in panel.patches] == [0, 1]  # hollow, and then filled
    assert isinstance(importance(made_up_sweep(endings[:7], "alignment"))[0], str)


def test_the_paused_trials_of_a_stopped_sweep_count_as_scored():
    sweep = made_up_sweep(
        [
            ("complete", (0.5,), 8, {}),
            ("unfinished", (0.3,), 1, {"k": 3}),
            ("unfinished", (0.3,), 1, {}),
        ]
    )
    sweep.trials[1].__dict__["paused"] = True
    assert [trial.number for trial in sweep.scored_trials] == [0, 1]
    assert [effect.key for effect in importances(sweep, sweep.best)] == ["k"]  # the one that varied
    assert findings(sweep)[0].endswith("in 1 other trial.")


def test_a_setting_that_only_starts_faster_is_worth_nothing():
    """Adam's trials are far behind at first, and most are stopped there. They end as well."""
    random, trials = np.random.default_rng(0), []
    for number in range(24):
        optimiser, loss = ["adam", "muon"][number % 2], random.uniform(0, 3) if number else 0
        ending = ("complete", (0.5,), 8, {"optimiser": optimiser, "class_loss": loss})
        (trial,) = made_up_sweep([ending]).trials
        lag = 0.2 * (optimiser == "adam")
        history = tuple(
            evaluation(
                done, 0.3 + done / 40 + loss / 30 - lag * (1 - done / 8) + random.normal(0, 0.003)
            )
            for done in ((1, 2, 4, 8) if number < 8 or not lag else (1,))
        )
        state = "complete" if len(history) > 1 else "pruned"
        trials.append(
            trial.model_copy(update={"number": number, "history": history, "state": state})
        )
    sweep = replace(made_up_sweep([]), trials=tuple(trials))
    best = trials[1].params | {"class_loss": 3}
    fast, real = effects_of(sweep, best, [("optimiser", "adam"), ("class_loss", 0)])
    assert abs(fast.loss) < min(0.02, fast.margin)
    assert real.margin < real.loss == pytest.approx(0.1, abs=real.margin)


def test_no_dot_hides_another_methods_or_a_better_trials():
    endings = [
        ("complete", (0.5,), 8, {"method": name, "lr": 0.004}) for name in ("lrpabn", "ndpnet")
    ]
    sweep = made_up_sweep([*endings, ("complete", (0.3,), 8, {"lr": 0.001})])
    (panel,) = (p for p in against_settings(sweep)[0].drawing.axes if p.get_xlabel() == "lr")
    filled = [line for line in panel.lines if line.get_markerfacecolor() != "none"]
    ours, theirs = (line.get_transform().transform(line.get_xydata())[0] for line in filled)
    assert theirs[0] - ours[0] >= filled[0].get_markersize() * panel.figure.dpi / 72 - 1e-6
    (dots,) = factor_plane(sweep)[0].drawing.axes[0].collections
    assert dots.get_array().tolist() == [30, 50]  # both at alpha = beta = 1, and the last on top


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
        ((x, y),) = np.unique(np.concatenate([line.get_xydata() for line in panel.lines]), axis=0)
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
