"""A `Recogniser` as an ONNX graph. This file needs the extra `onnx`."""

import logging
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from io import StringIO

import numpy as np
import onnxruntime
import onnxscript  # noqa: F401  PyTorch would import it later, with a less helpful error
import torch
from numpy.typing import NDArray
from onnx import GraphProto, TensorProto, helper, numpy_helper
from torch import Tensor

from .inference import Recogniser, Verdicts

OPSET = 20
_INPUT = "pixels"
_PRODUCTS = ("Conv", "Einsum", "Gemm", "MatMul")
_MOVES = ("Expand", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze")
_FEWEST_QUANTISED = 4096  # numbers in a tensor
# The last weights stay floats: a whitening and the classes are small, and rounding harms them most.
_UNQUANTISED_SHARE = 0.02


def traced(recogniser: Recogniser, int8: bool) -> bytes:
    """Trace a recogniser for one photograph at a time, which bounds the memory that it takes."""
    side = recogniser.model.card.preprocessing.stored_size
    pixels = torch.zeros(1, side, side, 3, dtype=torch.uint8)
    with _quiet():
        program = torch.onnx.export(
            recogniser,
            (pixels,),
            input_names=[_INPUT],
            output_names=Verdicts._fields,
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    _remove_notes(model.graph)
    _use_single_precision(model.graph)
    if int8:
        _quantise(model.graph)
    return model.SerializeToString()


def run(graph: bytes, photographs: Sequence[Tensor]) -> Verdicts:
    """Score each photograph's pixels [side, side, 3] under onnxruntime, as `predict.py` does."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    found = [session.run(None, {_INPUT: pixels[None].numpy()}) for pixels in photographs]
    return Verdicts(*(torch.from_numpy(np.concatenate(each)) for each in zip(*found, strict=True)))


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide the exporter's notes on its own workings, and the graph that it prints if it fails."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            yield
    finally:
        logging.disable(before)


def _remove_notes(graph: GraphProto) -> None:
    """Remove the exporter's notes, whose stack traces hold this machine's paths."""
    graph.ClearField("value_info")
    for part in (graph, *graph.node, *graph.initializer, *graph.input, *graph.output):
        part.ClearField("metadata_props")
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _remove_notes(attribute.g)


def _use_single_precision(graph: GraphProto) -> None:
    """Turn float64 into float32, since runtimes lack some of their operators for it."""
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in (*graph.initializer, *(attribute.t for attribute in attributes)):
        if tensor.data_type == TensorProto.DOUBLE:
            values = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == TensorProto.DOUBLE:  # of a Cast
            attribute.i = TensorProto.FLOAT
    for output in graph.output:
        output.type.tensor_type.elem_type = TensorProto.FLOAT


def _quantise(graph: GraphProto) -> None:
    """Store the large factors of products in eight bits, with a scale for each channel.

    The photograph's own values stay floats, since rounding those too costs far more accuracy.
    """
    factors = _factors(graph)
    spare = _UNQUANTISED_SHARE * sum(math.prod(tensor.dims) for tensor in factors)
    for tensor in factors:
        spare -= (size := math.prod(tensor.dims))
        if spare >= 0 or size < _FEWEST_QUANTISED:
            continue
        name, values = tensor.name, numpy_helper.to_array(tensor)
        by_axis = [_channel_scales(values, axis) for axis in range(values.ndim)]
        axis = int(np.argmin([np.square(each).mean() for each in by_axis]))  # the least error
        steps, scales = np.rint(values / by_axis[axis]).astype(np.int8), by_axis[axis].ravel()
        inputs = [f"{name}.steps", f"{name}.scales"]
        tensor.CopyFrom(numpy_helper.from_array(steps, inputs[0]))
        graph.initializer.append(numpy_helper.from_array(scales, inputs[1]))
        graph.node.insert(0, helper.make_node("DequantizeLinear", inputs, [name], axis=axis))


def _factors(graph: GraphProto) -> list[TensorProto]:
    """List the floats that the photograph's values are multiplied by, from the last one back."""
    varying, names = {_INPUT}, dict[str, None]()
    for node in graph.node:
        if varying.intersection(node.input):
            varying.update(node.output)
    for node in reversed(graph.node):
        is_product = node.op_type in _PRODUCTS and varying.intersection(node.input)
        if is_product or (node.op_type in _MOVES and names.keys() & node.output):
            names |= dict.fromkeys(node.input)
    floats = {each.name: each for each in graph.initializer if each.data_type == TensorProto.FLOAT}
    return [floats[name] for name in names if name in floats]


def _channel_scales(values: NDArray[np.float32], axis: int) -> NDArray[np.float32]:
    """Give the scales that fit each channel along an axis into eight bits."""
    others = tuple(each for each in range(values.ndim) if each != axis)
    return np.abs(values).max(others, keepdims=True).clip(1e-30) / 127
