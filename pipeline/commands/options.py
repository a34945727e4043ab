"""The commands' options, each declared once for Python, the command line and the manual.

A command's parameters are annotated with these. The command line reads them without importing the
command, so this module imports nothing heavy, and a parameter's annotation uses only its names.
"""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any, TypedDict, Unpack, get_args

from ..workspace import DEFAULT_KEEP, DEFAULT_TRIALS, MAX_SEEDS

if TYPE_CHECKING:
    from ..data.prediction_inputs import Images as AnyImages
    from ..data.prediction_inputs import SupportSet

__all__ = ["Unpack"]  # which the commands' annotations use


@dataclass(frozen=True)
class Option:
    """What a parameter means, and how the command line spells it."""

    help: str
    metavar: str | None = None
    min: float | None = None
    max: float | None = None
    above: float | None = None
    default: object = None  # of a member of a group, such as `Source`
    in_python: str = ""  # what else Python accepts
    is_python_only: bool = False


Location = str | os.PathLike[str]  # a path or, where the manual says so, a URI
Locations = Location | Sequence[Location]

_WORKSPACE = "Where sweeps and caches live. By default $FEWSWEEP_WORKSPACE or ./fewsweep-workspace."
_MODEL = "model's folder, or a URI such as models:/birds@champion"
_PACK = "What `pack` wrote: a folder, or an S3 URI."
_DICT = "Or a dict from each class's name to its image or images."
_EXAMPLES = "A folder of class folders, any other layout that `pack` reads, or a gallery."

Workspace = Annotated[Location | None, Option(_WORKSPACE, "DIR")]
UnusedWorkspace = Annotated[Location | None, Option("Not used. Every command takes it.", "DIR")]
Device = Annotated[
    str | None,
    Option("Where networks run: cpu, cuda or cuda:1. By default a GPU, if there is one.", "DEVICE"),
]
Out = Annotated[Location, Option("The folder to write.", "DIR")]
Pack = Annotated[Location, Option(_PACK, "PACK")]
Model = Annotated[Location, Option(f"A {_MODEL}.", "MODEL")]
ModelOrGallery = Annotated[Location, Option(f"A gallery, a {_MODEL}.", "MODEL|GALLERY")]
ModelOrEncoder = Annotated[
    Location, Option(f"A pretrained encoder such as hf:facebook/dinov2-small, a {_MODEL}.", "MODEL")
]
EncoderSize = Annotated[
    int | None, Option("For an encoder: the side of its input, in pixels. By default 224.", "N")
]
Gallery = Annotated[Location, Option("The gallery's folder.", "GALLERY")]
ExportFormat = Annotated[str, Option("mlflow or, for a gallery, onnx.", "FORMAT")]
Int8 = Annotated[bool, Option("Store an ONNX export's weights in 8 bits, a quarter of the size.")]
Pictures = Annotated[bool, Option("Include a thumbnail of each of a gallery's examples.")]
Images = Annotated[
    Location, Option("A folder of class folders or with label files, or a zip or tar of one.")
]
Size = Annotated[int, Option("The side of the network's input, in pixels.", "N")]
Settings = Annotated[
    Mapping[str, Any] | None,
    Option(
        "Settings to fix. Repeat the option for each.",
        "KEY=VALUE",
        in_python='In Python, give a dict. There, a list or {"low": 1, "high": 5} is searched.',
    ),
]
Storage = Annotated[
    Location | None,
    Option(
        "A shared path or an S3 URI that keeps the sweep. By default, the one it last used.", "URI"
    ),
]
KeepKnown = Annotated[
    float | None,
    Option(
        "The share of the classes' photographs to accept as known. By default 0.95.",
        "SHARE",
        above=0,
        max=1,
    ),
]
CalibrationPack = Annotated[
    Location | None, Option("Calibrate the model on this pack's validation classes.", "PACK")
]
Removed = Annotated[Locations, Option("Classes' names, or examples' files.", "CLASS|FILE")]
ForceSync = Annotated[
    bool, Option("Go on even if most examples would be removed, or a folder has become empty.")
]
Top = Annotated[int | None, Option("List this many of the best classes.", "N", min=1)]
# The types in quotes are not checked here, since they hold images.
Examples = Annotated["SupportSet", Option(_EXAMPLES, in_python=_DICT)]
MoreExamples = Annotated[
    "SupportSet",
    Option(
        "As for `gallery build`, or one class's own folder, or a corrected CSV from `predict`.",
        in_python=_DICT,
    ),
]
FieldPhotographs = Annotated[
    "SupportSet",
    Option(
        "Labelled photographs, as for `gallery add`. They do not become examples.", in_python=_DICT
    ),
]
Support = Annotated[
    "SupportSet | None",
    Option(
        "For a model: a folder with a folder of examples for each class.", "DIR", in_python=_DICT
    ),
]
LabelledQueries = Annotated[
    "SupportSet | None",
    Option(
        "Labelled photographs to score. Other classes' count as strangers.",
        "EXAMPLES",
        in_python=_DICT,
    ),
]
Queries = Annotated[
    "AnyImages",
    Option(
        "Images, or folders of them.",
        "QUERY",
        in_python="Or bytes, PIL images, NumPy arrays or lists.",
    ),
]


class Layout(TypedDict, total=False):
    """The options that say where a source's classes and groups are."""

    labels: Annotated[
        Locations | None, Option("The label file. Repeat it if each split has one.", "FILE")
    ]
    label_column: Annotated[str | None, Option("The column that gives the classes.", "NAME")]
    depth: Annotated[
        int | None, Option("The level of the class folders. -1 is each image's own folder.", "N")
    ]
    exclude: Annotated[
        Locations | None,
        Option("A folder or a label file to leave out. It can be repeated.", "PATH"),
    ]
    group_column: Annotated[
        str | None, Option("The column that says which images were taken together.", "NAME")
    ]
    no_groups: Annotated[
        bool, Option("Treat every image as taken apart from the others.", default=False)
    ]


class Source(Layout, total=False):
    """The options of `pack`, which `run` and `inspect` take too."""

    splits: Annotated[
        Location | None,
        Option(
            "A published split, a CSV of class,split, an earlier pack, or counts or percentages of "
            "classes. By default the data's own split, or else 60/20/20%.",
            "NAME|FILE|PACK|A/B/C",
        ),
    ]
    crop: Annotated[bool, Option("Cut each image to its bounding box.", default=False)]
    seed: Annotated[int, Option("Seeds the drawing of splits.", "N", default=0)]
    skip_bad: Annotated[bool, Option("Go on without images that cannot be read.", default=False)]
    fixes: Annotated[
        Location | None, Option("Images to relabel or drop, as `inspect` lists them.", "CSV")
    ]


class Cluster(TypedDict, total=False):
    """The options that say where trials run."""

    address: Annotated[
        str | None,
        Option("A Ray cluster. By default $RAY_ADDRESS, or else a private one on this machine."),
    ]
    storage: Storage
    gpus_per_trial: Annotated[
        float | None,
        Option(
            "Each trial's share of a GPU, until it needs more. By default 0.25 to 1, by its size. "
            "With 0 it has none.",
            "SHARE",
            min=0,
        ),
    ]
    cpus_per_trial: Annotated[
        float | None, Option("Each trial's cores. By default, an equal share.", "N", min=0)
    ]


class Sweeping(Cluster, total=False):
    """The options of `sweep`, which `run` takes too."""

    trials: Annotated[
        int | None,
        Option(
            "The total number of trials, including those already run. "
            f"By default {DEFAULT_TRIALS}, or a whole grid.",
            "N",
            min=1,
        ),
    ]
    settings: Settings
    start_from: Annotated[
        str | None, Option("Another sweep, whose best trials are tried after the defaults.", "NAME")
    ]
    time_budget: Annotated[
        str | timedelta | None,
        Option(
            "Stop after this long, such as 90m or 2h. With `sampler: gp`, the leading trial "
            "is trained to its end by then.",
            "DURATION",
            in_python="In Python, it may also be a timedelta or a number of seconds.",
        ),
    ]
    keep: Annotated[
        int | None,
        Option(
            f"Best checkpoints to keep, beside each method's best. By default {DEFAULT_KEEP}.",
            "N",
            min=1,
        ),
    ]


class Promoting(Cluster, total=False):
    """The options of `promote`, which `run` takes too."""

    model: Annotated[
        str | None, Option("The registered model. By default, the sweep's name.", "NAME")
    ]
    force: Annotated[bool, Option("Promote the winner whatever the gate says.", default=False)]
    seeds: Annotated[
        int | None,
        Option("Afterwards, train the winner's settings under this many seeds.", "N", 2, MAX_SEEDS),
    ]


class Run(Source, Sweeping, Promoting, total=False):
    pass


def declared(function: Callable[..., Any]) -> inspect.Signature:
    """Give a command's signature, with each member of its group as a parameter of its own."""
    signature, parameters = inspect.signature(function), []
    for each in signature.parameters.values():
        if each.kind is not each.VAR_KEYWORD:
            parameters.append(each)
            continue
        (group,) = get_args(each.annotation)
        for name, annotation in group.__annotations__.items():
            default = option_of(annotation).default
            parameters.append(
                each.replace(
                    name=name, kind=each.KEYWORD_ONLY, default=default, annotation=annotation
                )
            )
    return signature.replace(parameters=parameters)


def option_of(annotation: Any) -> Option:
    return get_args(annotation)[-1]


def flag(name: str) -> str:
    """Spell a keyword as the command line does."""
    return "--set" if name == "settings" else "--" + name.replace("_", "-")
