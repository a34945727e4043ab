import pytest

from fewsweep.models.errors import InputError
from fewsweep.pipeline.search.cluster import ClusterOptions, Share, share_out


@pytest.mark.parametrize(
    ("nodes", "options", "trials", "share"),
    [
        ([{"CPU": 2}], {}, 20, Share(1, 0, 2)),
        ([{"CPU": 16}], {}, 4, Share(4, 0, 4)),
        ([{"CPU": 16, "GPU": 1}], {}, 20, Share(8, 0.5, 2)),
        ([{"CPU": 4}, {"CPU": 8, "GPU": 2}], {"gpus_per_trial": 0.3}, 20, Share(1, 0.3, 6)),
        ([{"CPU": 8, "GPU": 1}], {"gpus_per_trial": 0, "cpus_per_trial": 2}, 20, Share(2, 0, 4)),
    ],
)
def test_shares(nodes, options, trials, share):
    assert share_out(nodes, ClusterOptions(**options), trials) == share


@pytest.mark.parametrize("options", [{"gpus_per_trial": 1}, {"cpus_per_trial": 3}])
def test_what_no_node_has_is_refused(options):
    with pytest.raises(InputError, match="No node has"):
        share_out([{"CPU": 2}, {"CPU": 2}], ClusterOptions(**options), 5)
