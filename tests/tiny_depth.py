"""A depth model's directory with known behaviour, made in milliseconds and without TensorFlow."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from crash_tf.streams.depth import LITERT_FILE, DepthInfo, write_depth_info

FLOOR = 0.05
TYPICAL = 0.5


def compute_expected_depth(rgb):
    """The depth stream of uint8 pixels: brighter is nearer, from 0.09 for black to 0.68 for white."""
    inverse_depth = FLOOR + np.mean(rgb, axis=-1, keepdims=True) / 255
    return inverse_depth / (inverse_depth + TYPICAL)


def make_depth_model(directory, size=(64, 96), unit=1.0, checkpoint="tiny"):
    """Writes a model whose inverse depth is `unit * (FLOOR + brightness)`, and returns its directory."""
    directory.mkdir(parents=True, exist_ok=True)
    (directory / LITERT_FILE).write_bytes(_build_convolution_model(size, [unit / 3] * 3, [unit * FLOOR]))
    write_depth_info(directory, DepthInfo("tiny", checkpoint, unit * TYPICAL))
    return directory


def _create_table(kind, **fields):
    table = kind()
    vars(table).update(fields)
    return table


def _build_convolution_model(size, kernel, bias):
    shapes_and_buffers = [([1, *size, 3], 0), ([1, 1, 1, 3], 1), ([1], 2), ([1, *size, 1], 0)]
    operator = _create_table(
        schema.OperatorT,
        inputs=[0, 1, 2],
        outputs=[3],
        builtinOptionsType=schema.BuiltinOptions.Conv2DOptions,
        builtinOptions=_create_table(schema.Conv2DOptionsT, strideH=1, strideW=1),
    )
    tensors = [
        _create_table(schema.TensorT, name="", shape=shape, buffer=buffer_index)
        for shape, buffer_index in shapes_and_buffers
    ]
    code = schema.BuiltinOperator.CONV_2D
    model = _create_table(
        schema.ModelT,
        version=3,
        operatorCodes=[_create_table(schema.OperatorCodeT, builtinCode=code, deprecatedBuiltinCode=code)],
        subgraphs=[
            _create_table(schema.SubGraphT, tensors=tensors, inputs=[0], outputs=[3], operators=[operator])
        ],
        buffers=[
            _create_table(schema.BufferT, data=np.float32(data).view(np.uint8)) for data in ([], kernel, bias)
        ],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())
