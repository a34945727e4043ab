"""A promotion or a rollback, in words."""

from rich.console import RenderableType
from rich.text import Text

from ..search.seeds import SeedSummary
from ..tracking.artifacts import champion_uri
from ..tracking.promotion import Decision, Promotion
from ..tracking.versions import Version
from ..training.scores import scope_notes
from .tables import marked, pretrained_note, table


def describe_promotion(result: Promotion, spread: SeedSummary | None) -> list[RenderableType]:
    """Describe the finalists, the gate's decision and the champion."""
    decision = result.decision
    return [
        *_finalists(decision),
        decision.reason,
        *describe_champion(result.champion, "is now" if decision.moves else "is still"),
        *([_describe_spread(spread)] if spread else []),
        *scope_notes([result.champion.test, *(each.fresh for each in decision.standings)]),
        *pretrained_note([result.champion.pretrained, *(s.pretrained for s in decision.standings)]),
    ]


def describe_champion(version: Version, verb: str) -> list[RenderableType]:
    source = f": trial {version.trial} of {version.sweep}" if version.sweep else ""
    parts: list[RenderableType] = [
        f"{champion_uri(version.model)} {verb} version {version.number}{source}"
    ]
    if version.test and version.pack_digest:
        test = marked(str(version.test), version.pretrained)
        parts.append(f"Test accuracy {test}, on pack {version.pack_digest[:12]}")
    return parts


def _finalists(decision: Decision) -> list[RenderableType]:
    if decision.winner is None:
        return []
    first = decision.standings[0]
    swept = "in the sweep"
    if first.in_sweep.grouped != first.fresh.grouped:
        swept += ", across groups" if first.in_sweep.grouped else ", without groups"
    made = table({"#": "right", "method": "left", swept: "right", "afresh": "right"})
    if first.more_examples:
        made.add_column(f"{first.more_examples.shot}-shot", justify="right", no_wrap=True)
    for each in sorted(decision.standings, key=lambda each: -each.fresh.accuracy):
        made.add_row(
            str(each.trial),
            Text(marked(each.method, each.pretrained, each.fresh.transductive)),
            f"{each.in_sweep.accuracy:.1%}",
            *(score.brief for score in (each.fresh, each.more_examples) if score),
            style="bold" if each.trial == decision.winner.trial.number else None,
        )
    return [f"Finalists, on fresh validation episodes ({first.fresh.task}):", made]


def _describe_spread(spread: SeedSummary) -> str:
    each = ", ".join(
        "failed" if run.val_accuracy is None else f"{run.val_accuracy:.1%}" for run in spread.runs
    )
    line = f"The winner's settings under {len(spread.runs)} new seeds, on validation: {each}."
    if spread.mean is not None and spread.std is not None:
        line += f" Mean {spread.mean:.1%}, standard deviation {spread.std * 100:.1f}."
    return f"{line} They are the sweep {spread.sweep}."
