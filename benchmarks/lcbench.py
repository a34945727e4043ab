"""Write LCBench as CSVs of curves: `python -m benchmarks.lcbench FOLDER OUT`.

FOLDER has `model.onnx` and `encoding.json`, from YAHPO Gym's surrogate (Pfisterer et al., 2022) of
LCBench (Zimmer et al., 2021). Each task gets 2,000 uniform draws, as in LCBench itself. The
surrogate is smooth, so noise is added to each run and to each score.
"""

import argparse
import json
import os
from pathlib import Path

import numpy as np

# Each setting's ends, and whether it is on a log scale. The order is the surrogate's.
_SETTINGS = {
    "batch_size": (16, 512, True),
    "learning_rate": (1e-4, 0.1, True),
    "momentum": (0.1, 0.99, False),
    "weight_decay": (1e-5, 0.1, False),
    "num_layers": (1, 5, False),
    "max_units": (64, 1024, True),
    "max_dropout": (0.0, 1.0, False),
}
_RUNS, _EPOCHS = 2000, np.ceil(np.arange(1, 9) * 52 / 8)
_RUN_NOISE, _SCORE_NOISE = 0.5, 0.3  # in points
_NOT_TASKS = ("#na#", "167083")  # the encoding has them, but YAHPO Gym's benchmark does not


def main(folder: Path, out: Path) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime  # which reads that as it loads

    session = onnxruntime.InferenceSession(folder / "model.onnx")
    tasks = json.loads((folder / "encoding.json").read_text())["OpenML_task_id"]
    out.mkdir(parents=True, exist_ok=True)
    for name in tasks.keys() - _NOT_TASKS:
        random, columns = np.random.default_rng(int(name)), []
        for low, high, log in _SETTINGS.values():
            place = random.random(_RUNS)
            values = low * (high / low) ** place if log else low + (high - low) * place
            columns.append(values.round() if isinstance(low, int) else values)
        settings = np.column_stack(columns)
        rows = np.column_stack([np.tile(_EPOCHS, _RUNS), settings.repeat(len(_EPOCHS), 0)])
        given = {"x_cat": np.full((len(rows), 1), tasks[name], "i4"), "x_cont": rows.astype("f4")}
        scores = session.run(None, given)[0][:, 1].reshape(_RUNS, -1)
        scores += random.normal(0, _RUN_NOISE, (_RUNS, 1))
        scores += random.normal(0, _SCORE_NOISE, scores.shape)
        header = [*_SETTINGS, *(f"score_{number}" for number in range(1, len(_EPOCHS) + 1))]
        table, path = np.hstack([settings, scores]), out / f"lcbench-{name}.csv"
        np.savetxt(path, table, "%.5g", ",", header=",".join(header), comments="")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    main(**vars(parser.parse_args()))
