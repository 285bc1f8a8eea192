"""TFRecord files of tf.train.Example, without TensorFlow, whose import takes longer than decoding a clip."""

import struct
from collections.abc import Mapping
from typing import Any, BinaryIO

import google_crc32c
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

# The part of tf.train.Example that is used here. A map is a repeated key and value on the wire.
_SCHEMA = """
name: "example.proto" syntax: "proto3"
message_type { name: "BytesList" field { name: "value" number: 1 type: TYPE_BYTES label: LABEL_REPEATED } }
message_type { name: "FloatList" field { name: "value" number: 1 type: TYPE_FLOAT label: LABEL_REPEATED } }
message_type { name: "Feature" field { name: "bytes_list" number: 1 type_name: "BytesList" }
                               field { name: "float_list" number: 2 type_name: "FloatList" } }
message_type { name: "Entry" field { name: "key" number: 1 type: TYPE_STRING }
                             field { name: "value" number: 2 type_name: "Feature" } }
message_type { name: "Features" field { name: "feature" number: 1 type_name: "Entry" label: LABEL_REPEATED } }
message_type { name: "Example" field { name: "features" number: 1 type_name: "Features" } }
"""
_POOL = descriptor_pool.DescriptorPool()
_POOL.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
_Example: Any = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("Example"))


def _compute_checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def write_example(file: BinaryIO, features: Mapping[str, bytes | float]) -> None:
    example = _Example()
    for name, value in features.items():
        feature = example.features.feature.add(key=name).value
        (feature.bytes_list if isinstance(value, bytes) else feature.float_list).value.append(value)
    data = example.SerializeToString()
    length = struct.pack("<Q", len(data))
    file.write(length + _compute_checksum(length) + data + _compute_checksum(data))


def read_example(file: BinaryIO) -> dict[str, Any]:
    """The example at the file's position. Raises ValueError if it is damaged or truncated."""
    header = file.read(12)
    if header[8:] != _compute_checksum(header[:8]):
        raise ValueError("the checksum of its length is wrong")
    data = file.read(int.from_bytes(header[:8], "little"))
    if file.read(4) != _compute_checksum(data):
        raise ValueError("its checksum is wrong")
    return {
        entry.key: (entry.value.bytes_list.value or entry.value.float_list.value)[0]
        for entry in _Example.FromString(data).features.feature
    }
