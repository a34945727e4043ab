"""What holds for every method in the registry, and for every row of the papers."""

from functools import cache

import pytest
import torch
from torch.nn import functional as F

from fewsweep.models.checkpoint import load_model, model_files
from fewsweep.models.encoders import ENCODERS
from fewsweep.models.errors import InputError
from fewsweep.models.heads import base
from fewsweep.models.network import Network
from fewsweep.models.preprocessing import Preprocessing
from fewsweep.models.registry import METHODS, ROWS, find_method
from fewsweep.pipeline.data.storage import LocalFolder
from helpers import CPU

SIZE, WAY = 32, 5
ONE_SHOT = (1,) * WAY
VARIANTS = {
    **{name: find_method(name)() for name in (*METHODS, *ROWS)},
    "pairwise": METHODS["lrpabn"](transform="pairwise", bilinear_dim=64),
}
# Between them, these have every loss, pooling, transform and similarity.
TRAINED = [*METHODS, "pairwise", "pabn+_cos", "lrpabn_niv", "pabn_new"]
TRAINED += ["fraenet", "ndpnet_cos", "gk_fraenet"]


def task(counts, queries):
    """A class is a colour on a bright patch. A cast over each whole image hides it at first."""
    way = len(counts)
    labels = torch.arange(way).repeat(queries)
    classes = torch.cat([torch.arange(way).repeat_interleave(torch.tensor(counts)), labels])
    colours = torch.randn(way, 3)
    images = torch.randn(len(classes), 3, 1, 1) + 0.1 * torch.randn(len(classes), 3, SIZE, SIZE)
    images[..., 8:24, 8:24] = colours[classes, :, None, None]
    return images, labels


@torch.no_grad()
def accuracy(network):
    torch.manual_seed(1)
    tasks = [task(ONE_SHOT, 2) for _ in range(15)]
    hits = [network(images, ONE_SHOT).argmax(1) == labels for images, labels in tasks]
    return torch.cat(hits).float().mean().item()


@cache
def trained(name):
    """The network, and its accuracy before training with its batch norms already settled."""
    torch.manual_seed(0)
    network = Network(VARIANTS[name], SIZE)
    with torch.no_grad():
        for _ in range(10):
            network(task(ONE_SHOT, 1)[0], ONE_SHOT)
    before = accuracy(network.eval())
    optimiser = torch.optim.Adam(network.parameters(), 2e-3, fused=True)
    for _ in range(24 if name in TRAINED else 0):
        network.train()
        for _ in range(25):
            images, labels = task(ONE_SHOT, 1)
            for objective in network.head.objectives():
                optimiser.zero_grad()
                objective(*network.encode_episode(images, ONE_SHOT), labels).backward()
                optimiser.step()
        with torch.random.fork_rng():
            if learned(before, accuracy(network.eval())):
                break
    return network.eval(), before


def learned(before, after):
    return after > 0.6 and 1 - after < (1 - before) * 0.6


def assert_same_scores(actual, expected):
    """As probabilities too, since a tolerance on large logits could hide a real change."""
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(actual.softmax(1), expected.softmax(1), rtol=0, atol=1e-4)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(2)


@pytest.mark.parametrize(
    ("row", "count"),
    [
        ("pabn_cpt", 375_361),
        ("pabn+_cpt", 505_682),
        ("pabn_new", 2_373_819),
        ("lrpabn_wo", 213_930),
        ("lrpabn_only_cpt", 213_930),
        ("lrpabn_cpt", 344_251),
        ("dn4", 112_832),
    ],
)
def test_the_parameter_counts_of_table_v(row, count):
    assert Network(find_method(row)(), 84).parameter_count() == count


@pytest.mark.parametrize("name", TRAINED)
@pytest.mark.slow
def test_it_learns_a_small_task(name):
    network, before = trained(name)
    after = accuracy(network)
    assert learned(before, after), (before, after)


@pytest.mark.parametrize("name", VARIANTS)
def test_every_weight_gets_a_finite_gradient(name):
    network, (images, labels) = Network(VARIANTS[name], 40), task(ONE_SHOT, 1)
    images = F.interpolate(images, 40)
    for objective in network.head.objectives():
        objective(*network.encode_episode(images, ONE_SHOT), labels).backward()
    assert all(w.grad.isfinite().all() for w in network.parameters() if w.requires_grad)


@pytest.mark.parametrize("name", VARIANTS)
@pytest.mark.slow
def test_it_reloads_to_the_same_scores(name, tmp_path):
    (network, _), (images, _) = trained(name), task(ONE_SHOT, 1)
    preprocessing = Preprocessing(size=SIZE, stored_size=38, view="crop", crop=False)
    files = model_files(network.state_dict(), VARIANTS[name], preprocessing, {})
    LocalFolder(tmp_path).write(files)
    reloaded = load_model(tmp_path, CPU).network
    assert torch.equal(reloaded(images, ONE_SHOT), network(images, ONE_SHOT))


@pytest.mark.parametrize("name", VARIANTS)
@pytest.mark.slow
def test_a_query_scores_the_same_alone_shuffled_or_beside_noise(name, monkeypatch):
    (network, _), (images, _) = trained(name), task(ONE_SHOT, 1)
    support, queries = images.tensor_split([WAY])

    def scores(*others):
        return network(torch.cat([support, *others]), ONE_SHOT)

    expected, order = scores(queries), torch.tensor([3, 0, 4, 2, 1])
    assert_same_scores(scores(queries[2:3]), expected[2:3])
    assert_same_scores(scores(queries[order]), expected[order])
    assert_same_scores(scores(queries, 9 * torch.randn_like(queries))[:WAY], expected)

    # As evaluation and prediction do it: prepared apart, and here one query to a chunk.
    monkeypatch.setattr(base, "_CPU_CHUNK", 1)
    head, (examples, features) = network.head, network.encode_episode(images, ONE_SHOT)
    prepared = torch.cat([head.prepare_queries(one) for one in features.split(1)])
    assert_same_scores(head.compare(head.prepare_support(examples), prepared), expected)


@pytest.mark.parametrize("name", VARIANTS)
@pytest.mark.slow
def test_reordering_the_classes_reorders_the_scores(name):
    counts, order = (2, 1, 3, 1, 2), [3, 0, 4, 2, 1]
    (network, _), (images, _) = trained(name), task(counts, 1)
    *classes, queries = images.split([*counts, WAY])
    reordered = torch.cat([*(classes[index] for index in order), queries])
    scores = network(reordered, tuple(counts[index] for index in order))
    assert_same_scores(scores, network(images, counts)[:, order])


@pytest.mark.parametrize(
    "counts", [(1, 1), (3, 3, 3), (1,) * 9, (4,) * 5, (1, 6, 2, 1, 3)], ids=str
)
@pytest.mark.parametrize("name", TRAINED)
@pytest.mark.slow
def test_any_way_shot_and_unequal_support(name, counts):
    network, _ = trained(name)
    tasks = [task(counts, 4) for _ in range(24 // len(counts))]
    if name == "gnn" and len(counts) != WAY:
        with pytest.raises(InputError, match=f"5 classes, not {len(counts)}"):
            network(tasks[0][0], counts)
        return
    logits = torch.cat([network(images, counts).detach() for images, _ in tasks])
    labels = torch.cat([labels for _, labels in tasks])
    assert logits.shape == (len(labels), len(counts))
    assert (logits.argmax(1) == labels).float().mean() > 1 / len(counts) + 0.15


@pytest.mark.parametrize("size", [33, 50, 84])
@pytest.mark.parametrize("name", METHODS)
def test_any_image_size(name, size):
    logits = Network(METHODS[name](), size)(torch.randn(7, 3, size, size), ONE_SHOT)
    assert logits.shape == (2, 5)
    assert logits.isfinite().all()


@pytest.mark.parametrize("encoder", ENCODERS)
def test_every_head_takes_every_encoder(encoder):
    features = ENCODERS[encoder]()(torch.randn(7, 3, 48, 48)).detach()
    shape, support = base.FeatureShape(*features.shape[1:]), base.Support(features[:5], ONE_SHOT)
    for name, method in METHODS.items():
        assert method().build_head(shape)(support, features[5:]).isfinite().all(), name


@pytest.mark.parametrize(
    ("typed", "name"),
    [("ATL-Net", "atlnet"), ("PABN_w/o", "pabn_wo"), ("LRPABN_cpt:AlexNet", "lrpabn_cpt_alexnet")],
)
def test_names_can_be_typed_as_the_papers_print_them(typed, name):
    assert find_method(typed).name == name


def test_a_row_checks_its_settings_as_its_method_does():
    with pytest.raises(InputError, match="one of conv4"):
        find_method("pcm_alexnet").parse({"encoder": "vgg"})
