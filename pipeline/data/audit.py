"""What a manifest records of a source's faults."""

from collections import Counter
from pathlib import Path

from .manifest import Audit
from .names import SPLITS, as_text
from .plan import Plan
from .sampling import DEFAULT_SHAPE


def audit(plan: Plan, unreadable: dict[Path, str]) -> Audit:
    """Sum up a source's faults. `plan` is what was packed in the end."""
    sizes = Counter(entry.image.label for entry in plan.entries)
    needed = DEFAULT_SHAPE.images_per_class
    within: list[list[str]] = []
    across_classes: list[list[str]] = []
    across_splits: list[list[str]] = []
    for copies in plan.copies:
        paths = [plan.relative(entry.image.path) for entry in copies.entries]
        if len({entry.split for entry in copies.entries}) > 1:
            across_splits.append(paths)
        elif len(copies.classes) > 1:
            across_classes.append(paths)
        else:
            within.append(paths)
    return Audit(
        images_needed=needed,
        small_classes={
            split: {name: sizes[name] for name in plan.classes[split] if sizes[name] < needed}
            for split in SPLITS
        },
        copies_within_a_class=sorted(within),
        copies_across_classes=sorted(across_classes),
        copies_across_splits=sorted(across_splits),
        unreadable={plan.relative(path): as_text(unreadable[path]) for path in sorted(unreadable)},
        other_files=plan.other_files,
    )


def left_out(plan: Plan, unreadable: dict[Path, str]) -> dict[str, str]:
    """Map each file that was not packed to the reason."""
    copies = {entry.image.path: each.reason for each in plan.copies for entry in each.dropped}
    reasons = plan.left_out | copies | dict.fromkeys(unreadable, "unreadable")
    return {plan.relative(path): as_text(reasons[path]) for path in sorted(reasons)}


def describe_unreadable(unreadable: dict[str, str]) -> str:
    """Count the unreadable files by their reasons, as text."""
    return "; ".join(f"{reason}: {n:,}" for reason, n in Counter(unreadable.values()).most_common())
