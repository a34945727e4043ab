"""What a comparison's searches found: the chosen settings, and the score that trials buy."""

from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ....models.settings import Value
from ...comparison.ranking import expected_best
from ...comparison.records import ComparisonRecord
from ..report.drawing import ACCURACY, add_legend, colour, label, panels, shape
from ..report.parts import Figure, Part, Table
from ..tables import marked, settings_text


def expected_best_figure(record: ComparisonRecord) -> list[Part]:
    cells = [(cell, cell.choice) for cell in record.cells if cell.choice]
    if not cells:
        return []
    columns = [*dict.fromkeys((cell.pack, cell.shot) for cell, _ in cells)]
    names = [*dict.fromkeys(marked(cell.method, cell.pretrained) for cell, choice in cells)]
    looks = {
        name: {"color": colour(place), "marker": shape(place), "markersize": 3.5}
        for place, name in enumerate(names)
    }
    figure, axes = panels(len(columns), 3.8 if len(columns) > 1 else 5.5, 3.4, columns=2)
    for cell, choice in cells:
        best = [100 * score for score in expected_best(choice.val_accuracies)]
        look = looks[marked(cell.method, cell.pretrained)]
        panel = axes[columns.index((cell.pack, cell.shot))]
        panel.plot(range(1, len(best) + 1), best, **look)  # type: ignore[arg-type]
    for panel, (pack, shot) in zip(axes, columns, strict=True):
        panel.set(title=f"{label(pack, 30)}, {shot}-shot", xlabel="Trials", ylabel=ACCURACY)
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    add_legend(figure, [Line2D([], [], label=label(n), **look) for n, look in looks.items()])  # type: ignore[arg-type]
    caption = (
        "The mean, over all sets of that many of a cell's trials, of their best validation score "
        "(after Dodge et al., 2019). A pruned trial is credited with what complete ones gained "
        "after that point, and a failed one scores 0. Not all trials were drawn at random, so it "
        "describes these trials, and does not say what more would find."
    )
    return [Figure("expected-best", "The expected best score against trials", figure, caption)]


def settings_table(record: ComparisonRecord) -> list[Part]:
    """Tabulate each cell's chosen settings. Those that all cells share go in a note."""
    cells = [(cell, cell.choice) for cell in record.cells if cell.choice]
    chosen = [{key: choice.tuned[key] for key in choice.searched} for _, choice in cells]
    if not cells:
        return []
    shared = {k: v for k, v in chosen[0].items() if all(each.get(k) == v for each in chosen)}
    rows: list[dict[str, str]] = []
    records: list[dict[str, Value | None]] = []
    for (cell, choice), own in zip(cells, chosen, strict=True):
        name, best = marked(cell.method, cell.pretrained), choice.val_accuracies[choice.trial]
        rest = settings_text({key: value for key, value in own.items() if key not in shared})
        rows.append(
            {
                "Method, data, shot": f"{name}, {cell.pack}, {cell.shot}",
                "Trial": str(choice.trial),
                "Validation": f"{best * 100:.1f}",
                "Settings": f"{rest} (defaults)".strip()
                if choice.tuned == choice.untuned
                else rest,
            }
        )
        place: dict[str, Value | None] = {"pack": cell.pack, "trial": choice.trial}
        records.append(place | {"val_accuracy": best} | choice.tuned)
    notes = ["Each cell's best trial, with its accuracy in percent, which runs high."]
    if shared:
        notes.append(f"All have {settings_text(shared)}.")
    return [Table("settings", "The chosen settings", rows, records, notes)]
