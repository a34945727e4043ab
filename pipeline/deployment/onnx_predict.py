"""Label photographs: python predict.py IMAGE...

It needs onnxruntime, NumPy and Pillow, and prints a line of JSON for each image. An image that
cannot be read gets a line with an `error`, and the exit status is then 2.
"""

import argparse
import json
import os
import sys
from pathlib import Path

FOLDER = Path(__file__).resolve().parent


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="+", metavar="IMAGE")
    images = parser.parse_args().images

    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read when onnxruntime is imported
    sys.dont_write_bytecode = True  # compiled files would hold this folder's path
    sys.path.insert(0, str(FOLDER))
    import onnxruntime
    from decoding.images import UnreadableImage, decode  # type: ignore[import-not-found]

    about = json.loads((FOLDER / "export.json").read_bytes())
    options = onnxruntime.SessionOptions()
    # 8-bit weights then become floats once, and not again for each image.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    session = onnxruntime.InferenceSession(
        FOLDER / "model.onnx", options, providers=["CPUExecutionProvider"]
    )
    status = 0
    for image in images:
        try:
            pixels = decode(image, about["side"])
        except UnreadableImage as error:
            found: dict[str, object] = {"label": None, "known": False, "familiarity": None}
            found["error"], status = f"Cannot read {error}.", 2
        else:
            [probabilities], [familiarity] = session.run(None, {"pixels": pixels[None]})
            found = {
                "label": about["classes"][probabilities.argmax()],
                "known": float(familiarity) >= about["threshold"],
                "familiarity": float(familiarity),
                "probability": float(probabilities.max()),
            }
        print(json.dumps({"image": image, **found}), flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
