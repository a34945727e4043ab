"""What a manifest records of a source's faults."""

from collections import Counter
from pathlib import Path

from .manifest import Audit
from .names import SPLITS, as_text
from .plan import Plan
from .sampling import DEFAULT_SHAPE


def audit(plan: Plan, unreadable: dict[Path, str]) -> Audit:
    """`plan` is what was packed in the end."""
    sizes = Counter(entry.image.label for entry in plan.entries)
    needed = DEFAULT_SHAPE.images_per_class
    kinds: list[list[list[str]]] = [[], [], []]
    for copies in plan.copies:
        spread = (len(copies.classes) > 1) + (len({entry.split for entry in copies.entries}) > 1)
        kinds[spread].append([plan.relative(entry.image.path) for entry in copies.entries])
    within, across_classes, across_splits = map(sorted, kinds)
    return Audit(
        images_needed=needed,
        small_classes={
            split: {name: sizes[name] for name in plan.classes[split] if sizes[name] < needed}
            for split in SPLITS
        },
        copies_within_a_class=within,
        copies_across_classes=across_classes,
        copies_across_splits=across_splits,
        unreadable={plan.relative(path): as_text(unreadable[path]) for path in sorted(unreadable)},
        other_files=plan.other_files,
    )


def left_out(plan: Plan, unreadable: dict[Path, str]) -> dict[str, str]:
    copies = {entry.image.path: each.reason for each in plan.copies for entry in each.dropped}
    reasons = plan.left_out | copies | dict.fromkeys(unreadable, "unreadable")
    return {plan.relative(path): as_text(reasons[path]) for path in sorted(reasons)}


def describe_unreadable(unreadable: dict[str, str]) -> str:
    """The unreadable files, counted by the reason."""
    return "; ".join(f"{reason}: {n:,}" for reason, n in Counter(unreadable.values()).most_common())
