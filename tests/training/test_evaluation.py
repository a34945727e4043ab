import copy
from tempfile import gettempdir

import numpy as np
import psutil
import pytest
import torch

from fewsweep.models import preprocessing
from fewsweep.pipeline.data.sampling import BlockKey, EpisodeShape, draw_block
from fewsweep.pipeline.training import scoring
from fewsweep.pipeline.training.scores import Score, class_interval, scope_notes
from fewsweep.pipeline.training.scoring import fit_temperature, score_of
from helpers import make_trainer


def test_ci95_is_over_episodes_and_a_stored_score_without_an_interval_says_so():
    shape, sizes = EpisodeShape(5, 1, 1), [2] * 5
    episodes = draw_block(BlockKey("val", shape, 0, 0), sizes)[:4]
    score = score_of(np.tri(4, 5), episodes, shape, sizes, grouped=False)
    assert (score.accuracy, score.ci95) == pytest.approx((0.5, 0.253035), abs=1e-6)
    assert str(score).startswith(f"50.0%, 95% interval {score.interval[0]:.1%} to ")
    old = Score(**score.model_dump(exclude={"interval", "grouped"}))
    assert str(old) == "50.0% ± 25.3 (5-way 1-shot, 4 episodes)"
    assert "over episodes" in scope_notes([old])[0] and "other classes" in scope_notes([score])[0]


@pytest.mark.parametrize("accuracy", [0, 0.553, 1])
def test_eight_photographs_of_two_classes_show_little(accuracy):
    low, high = class_interval(accuracy, [accuracy] * 2, 8)
    assert 0 <= low <= accuracy <= high <= 1 and high - low > 0.45


@pytest.mark.parametrize(("classes", "widest"), [(5, 0.5), (10, 0.35), (20, 0.25)])
def test_the_interval_covers_the_score_on_other_classes(classes, widest):
    random, shape = np.random.default_rng(0), EpisodeShape(5, 1, 5)

    def score(count, episodes):
        """Of nearest neighbours, on classes of which some lie close together."""
        points = random.normal(size=(count, 1, 6)) + random.normal(0, 0.7, (count, 12, 6))
        rows = draw_block(BlockKey("val", shape, 0, 0), [12] * count)[:episodes]
        support, queries = np.hsplit(points.reshape(-1, 6)[rows], [5])
        given = np.linalg.norm(queries[:, :, None] - support[:, None], axis=3).argmin(2)
        hits = (given.reshape(-1, 5, 5) == np.arange(5)[:, None]).sum(2)
        return score_of(hits, rows, shape, [12] * count, grouped=False)

    truth = score(5000, 2000).accuracy
    lows, highs = np.transpose([score(classes, 200).interval for _ in range(100)])
    assert ((lows < truth) & (truth < highs)).mean() >= 0.9 and (highs - lows).mean() < widest


@pytest.mark.parametrize("memory", [0, 1 << 30])
@pytest.mark.parametrize("method", ["lrpabn", "ndpnet", "hybrid"])
def test_encoding_once_scores_as_episode_by_episode(pack, tmp_path, monkeypatch, method, memory):
    monkeypatch.setattr(scoring, "_CPU_BYTES", memory)
    monkeypatch.setattr(preprocessing, "_BATCH_PIXELS", 7 * 32 * 32)
    trainer = make_trainer(pack, tmp_path / "model", method=method, way=3, shot=2, eval_every=8)
    *_, (_, last) = trainer.run()
    plain = []
    for episode in trainer.validator.episodes:
        pixels = torch.from_numpy(trainer.validator.images.take(episode))
        logits = trainer.network(trainer.validator.preprocessing.evaluation_view(pixels), (2, 2, 2))
        plain.append(np.mean(logits.argmax(1).numpy() == [0, 0, 1, 1, 2, 2]))
    assert len(set(plain)) > 1
    ci95 = 1.96 * np.std(plain, ddof=1) / len(plain) ** 0.5
    assert (last.score.accuracy, last.score.ci95) == pytest.approx((np.mean(plain), ci95))


def test_transductive_scoring_uses_each_episodes_statistics_and_says_so(pack, tmp_path):
    trainer = make_trainer(pack, tmp_path / "model", method="covamnet")
    network, shape = trainer.network.eval(), trainer.validator.shape
    before = copy.deepcopy(network.state_dict())
    data = (
        trainer.validator.preprocessing,
        trainer.validator.images,
        trainer.validator.episodes,
        shape,
    )
    score = scoring.score_transductively(network, *data).score(pack, "val")
    torch.testing.assert_close(network.state_dict(), before)
    assert "transductive" in str(score)
    assert score.accuracy != scoring.score_episodes(network, *data).score(pack, "val").accuracy

    network.encoder.train()  # and not the head, whose dropout stays off
    plain = []
    for episode in trainer.validator.episodes:
        images = trainer.validator.preprocessing.evaluation_view(
            torch.from_numpy(trainer.validator.images.take(episode))
        )
        plain.append(np.mean(network(images, shape.counts).argmax(1).numpy() == np.arange(10) // 2))
    assert score.accuracy == pytest.approx(np.mean(plain))


@pytest.mark.parametrize("temperature", [0.01, 1, 300])
def test_the_temperature_that_made_the_labels_is_found(temperature):
    torch.manual_seed(0)
    truth = 2 * torch.randn(20_000, 5)
    labels = torch.multinomial(truth.softmax(1), 1)[:, 0]
    assert fit_temperature(truth * temperature + 7, labels) == pytest.approx(temperature, rel=0.03)


def test_faultless_or_blind_scores_give_a_usable_temperature():
    labels = torch.arange(5)
    sure = (torch.eye(5) / fit_temperature(torch.eye(5), labels)).softmax(1)[0, 0]
    assert 0.99 < sure < 0.9999
    assert fit_temperature(torch.ones(5, 5), labels) == 1


def test_features_that_do_not_fit_are_kept_in_a_file(monkeypatch):
    def mapped_files():
        return {m.path for m in psutil.Process().memory_maps() if m.path.startswith(gettempdir())}

    maps = torch.rand(9, 4, 3, 3).contiguous(memory_format=torch.channels_last)
    before = mapped_files()
    monkeypatch.setattr(scoring, "_CPU_BYTES", maps.nbytes)
    tables = [scoring.FeatureTable(maps.split(4), 9)]
    assert mapped_files() == before
    monkeypatch.setattr(scoring, "_CPU_BYTES", maps.nbytes - 1)
    tables.append(scoring.FeatureTable(maps.split(4), 9))
    assert len(mapped_files() - before) == 1
    for found in (table[torch.tensor([8, 0, 5])] for table in tables):
        assert torch.equal(found, maps[[8, 0, 5]])
        assert found.is_contiguous(memory_format=torch.channels_last)
