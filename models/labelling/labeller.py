"""A model that has taken its examples, and what it says of each query."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from ..calibration import KEEP_KNOWN
from ..checkpoint import Model
from ..errors import InputError, listing
from ..images import ImageSource, image_name
from .examples import Examples, decoded, embeddings, encoded, numbered
from .judge import Judge


@dataclass(frozen=True)
class Prediction:
    image: str | None  # its path, if it was given by one
    label: str  # the best class, even if it is not `known`
    scores: dict[str, float]  # class name to probability
    known: bool = True
    familiarity: float = 1.0  # the share of known photographs that would look less familiar
    nearest: str | None = None  # the example that is most like it
    top: list[str] = field(default_factory=list)  # the best classes, from `label` down


class Explained(NamedTuple):
    prediction: Prediction
    source: ImageSource
    cosines: Tensor  # to every example, class after class


class UnreadableQueries(InputError):
    """Raised after all the other queries have been labelled."""


class Labeller:
    def __init__(
        self, model: Model, examples: Mapping[str, Examples], earlier: "Labeller | None" = None
    ) -> None:
        """The classes may differ in size. Work on those that `earlier` had is taken over."""
        self.model, self.classes = model, sorted(examples)
        self.examples = {name: examples[name] for name in self.classes}
        classes, device = list(self.examples.values()), model.network.device
        self.judge: Judge = Judge(model, classes, earlier.judge if earlier else None)
        self._names = [name for each in classes for name in each.names]
        self._starts = dict(zip(self.classes, accumulate([0, *map(len, classes)]), strict=False))
        self._embeddings = torch.cat([each.embeddings for each in classes]).to(device)
        self.judge(classes[0].features[:1].to(device))  # a head that cannot take them says so now

    def label(
        self,
        images: Iterable[ImageSource],
        unreadable: dict[int, str] | None = None,
        keep_known: float = KEEP_KNOWN,
        top: int = 1,
    ) -> Iterator[Prediction]:
        """One prediction for each image, in order. Images are read a batch at a time.

        With a dict for `unreadable`, such images are named there by place, and raised at the end.
        """
        return (each.prediction for each in self.explain(images, unreadable, keep_known, top))

    def explain(
        self,
        images: Iterable[ImageSource],
        unreadable: dict[int, str] | None,
        keep_known: float,
        top: int,
    ) -> Iterator[Explained]:
        queries, labelled = decoded(self.model, numbered(images, "query #"), unreadable), 0
        for batch, features in encoded(self.model, queries):
            labelled += len(batch)
            verdicts, cosines = self.judge(features), embeddings(features) @ self._embeddings.T
            ranked = verdicts.probabilities.argsort(dim=1, descending=True, stable=True)[:, :top]
            known, nearest = verdicts.known(keep_known).tolist(), cosines.argmax(1).tolist()
            for row, image in enumerate(batch):
                best = [self.classes[place] for place in ranked[row].tolist()]
                prediction = Prediction(
                    image=image_name(image.source),
                    label=best[0],
                    scores=dict(
                        zip(self.classes, verdicts.probabilities[row].tolist(), strict=True)
                    ),
                    known=known[row],
                    familiarity=verdicts.familiarity[row].item(),
                    nearest=self._names[nearest[row]],
                    top=best,
                )
                yield Explained(prediction, image.source, cosines[row])
        if unreadable:
            raise UnreadableQueries(
                f"{len(unreadable):,} of the {labelled + len(unreadable):,} queries cannot be "
                f"read, and have no label: {listing(unreadable.values())}. Mend them, or leave "
                "them out."
            )

    def nearest_in(self, label: str, cosines: Tensor) -> int:
        """Which of a class's examples is most like the query of an `Explained`."""
        start = self._starts[label]
        return int(cosines[start : start + len(self.examples[label])].argmax())
