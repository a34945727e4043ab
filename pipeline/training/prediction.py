"""Finding the files that `predict` is given."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from ...models.errors import InputError
from ..data.sources.folders import image_files, read_class_folders


def query_files(queries: Iterable[Path]) -> list[Path]:
    """Files as given, and the images under folders."""
    files = []
    for query in queries:
        if not query.exists():
            raise InputError(f"{query} does not exist. Give image files, or folders of them.")
        found = list(image_files(query)) if query.is_dir() else [query]
        if not found:
            raise InputError(f"{query} has no images in it. Give image files, or folders of them.")
        files += found
    return files


def support_files(support: Path) -> dict[str, list[Path]]:
    """`support` has a folder of examples for each class."""
    examples = defaultdict(list)
    for image in read_class_folders(support).images:
        examples[image.label].append(image.path)
    if len(examples) < 2:
        raise InputError(f"{support} has one class folder. Add examples of at least one more.")
    return examples
