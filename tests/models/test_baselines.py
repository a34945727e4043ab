"""The other methods' heads against their formulas, written out for each query and class."""

import pytest
import torch
from torch.nn import functional as F

from fewsweep.models.heads.base import FeatureShape, squared_error
from fewsweep.models.registry import METHODS
from helpers import SHAPE, assert_same_values_and_gradients, episode, shaken


def rows(maps):
    """Every descriptor of one map, or of several: [descriptors, channels]."""
    return maps.movedim(-3, -1).flatten(0, -2)


def protonet(head, query, classes):
    return [-10 * (query - shots.mean(0)).square().mean() for shots in classes]


def matchingnet(head, query, classes):
    cosines = [F.cosine_similarity(query.flatten(), shots.flatten(1), 1) for shots in classes]
    return [(head.scale * one).exp().sum().log() for one in cosines]


def relationnet(head, query, classes):
    kernel = torch.cat([head.class_half.weight, head.query_half.weight], 1)
    joined = torch.stack([torch.cat([shots.mean(0), query]) for shots in classes])
    return list(head.relation(F.conv2d(joined, kernel, head.class_half.bias, padding=1))[:, 0])


def dn4(head, query, classes):
    tables = [F.cosine_similarity(rows(query)[:, None], rows(shots), 2) for shots in classes]
    return [table.topk(3).values.sum() * 30 / (9 * 3) for table in tables]


def covamnet(head, query, classes):
    columns = rows(query) / rows(query).norm(dim=0)
    fits = [(columns @ rows(shots).T.cov() @ columns.T).diag() for shots in classes]
    return [F.leaky_relu(fit, 0.2) @ head.position_weights for fit in fits]


def atlnet(head, query, classes):
    support = torch.cat(classes)
    keys, others = (F.normalize(rows(head.psi(maps))) for maps in (query[None], support))
    attention = torch.sigmoid(50 * (keys @ others.T - (0.4 + 0.6 * head.threshold(keys))))
    cosines = F.cosine_similarity(rows(query)[:, None], rows(support), 2)
    shots = torch.cat([torch.full([9 * len(c)], len(c)) for c in classes])
    weighted = F.normalize(attention / shots, p=1) * cosines
    return [30 * part.sum(1).mean() for part in weighted.split([9 * len(c) for c in classes], 1)]


def pcm(head, query, classes):
    def bilinear(image):
        rooted = (rows(image).T @ rows(image) / 9 + 1e-8).sqrt()
        return rooted / rooted.norm()

    def classifier(shots):
        columns = 6 * torch.stack([bilinear(image) for image in shots]).mean(0)
        networks = zip(columns, head.first, head.bias[:, 0], head.second, strict=True)
        return torch.cat(
            [x + F.elu(x @ first + bias) @ second for x, first, bias, second in networks]
        )

    feature = bilinear(query).flatten()
    return [head.scale * F.cosine_similarity(classifier(c), feature, 0) for c in classes]


def frn(head, query, classes):
    def error(support):
        # The regression in its other form, which inverts a matrix of descriptors.
        ridge = len(support) / 6 * head.log_lambda.exp() + 1e-6
        inverse = (support @ support.T + ridge * torch.eye(len(support)).double()).inverse()
        rebuilt = head.log_rho.exp() * rows(query) @ support.T @ inverse @ support
        return (rows(query) - rebuilt).square().sum(1).mean()

    return [-head.scale * 64 / 6 * error(rows(shots)) for shots in classes]


def bifrn(head, query, classes):
    def roles(images):
        refined = [head.refine(rows(image)[None] + head.position_code) for image in images]
        return head.roles(torch.cat(refined, 1)).chunk(3, 2)

    def error(target, source):
        rebuilt = F.scaled_dot_product_attention(target[0], source[1], source[2])
        return (rebuilt - target[2]).square().sum(2).mean()

    own = roles([query])
    errors = [torch.stack([error(own, roles(c)), error(roles(c), own)]) for c in classes]
    return [-head.scale * 64 / 6 * (head.mix @ pair) for pair in errors]


def gnn(head, query, classes):
    embedded = [head.embed(shots) for shots in classes]
    ranked = sorted(range(3), key=lambda index: embedded[index][:, 0].mean().item())
    slots = [ranked.index(index) for index in range(3)]
    labelled = [
        torch.cat([node, torch.eye(3)[slot]])
        for slot, nodes in zip(slots, embedded, strict=True)
        for node in nodes
    ]
    nodes = torch.stack([torch.cat([head.embed(query[None])[0], torch.zeros(3)]), *labelled])
    for edges, layer in zip(head.edges, [*head.grow, head.read_out], strict=True):
        table = edges((nodes[:, None] - nodes).abs().flatten(0, 1)).view(len(nodes), -1)
        adjacency = (table - 1e9 * torch.eye(len(nodes))).softmax(1)
        grown = layer(torch.cat([nodes, adjacency @ nodes], 1))
        nodes = torch.cat([nodes, grown], 1)
    return list(grown[0, slots])


@pytest.mark.parametrize("counts", [(1, 1, 1), (3, 1, 2)])
@pytest.mark.parametrize(
    "formula", [protonet, matchingnet, relationnet, dn4, covamnet, atlnet, pcm, frn, bifrn, gnn]
)
def test_logits_match_the_formula(formula, counts):
    support, queries = episode(counts)
    kind = METHODS[formula.__name__]
    head = shaken(kind(**kind.defaults_for(3)).build_head(SHAPE)).eval()
    plain = torch.stack([torch.stack(formula(head, q, support.by_class())) for q in queries])
    inputs = [support.features, queries, *head.parameters()]
    assert_same_values_and_gradients(head(support, queries), plain, inputs)


def test_hybrid_joins_the_two_heads():
    (support, queries), labels = episode((2, 1, 1)), torch.tensor([0, 1, 2, 2])
    method = METHODS["hybrid"](bilinear_dim=8, bilinear_weight=0.5, k=2, alpha=0.7)
    head = shaken(method.build_head(SHAPE))
    relations = head.bilinear(support, queries)
    logits = head.projected(support, queries) + 0.5 * relations
    torch.testing.assert_close(head(support, queries), logits)
    own = head.bilinear.loss(support, queries, labels)
    assert own > squared_error(relations, labels)
    plain = F.cross_entropy(logits, labels) + own
    assert_same_values_and_gradients(
        head.loss(support, queries, labels), plain, [*head.parameters()]
    )


def test_relationnet_is_unpadded_at_84_px():
    head = METHODS["relationnet"]().build_head(FeatureShape(64, 19, 19))
    sizes = [layer.in_features for layer in head.relation if isinstance(layer, torch.nn.Linear)]
    assert sizes == [576, 8]
