"""A model's files. Weights are held apart from the protobuf, as views of their bytes.

In the `skeleton`, a large tensor is marked as external data at "#N", which stands for
blob N. ONNX's own tools take that for data in memory, and leave it alone.
"""

from __future__ import annotations

import math
import mmap
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import ModelProto, TensorProto, helper, numpy_helper

from eqsat import files
from eqsat.errors import Error
from eqsat.formats.onnx import protos
from eqsat.ir.types import Array

#: A tensor of fewer bytes stays in the protobuf, where shape inference can read it.
SMALL_BYTES = 1024
#: The same for integers, which may be a long list of sizes, as a `Split`'s is.
_SIZES_BYTES = 1 << 20
#: The most that one protobuf message can hold.
MAX_BYTES = (1 << 31) - 1
_ALIGNMENT = 64
Piece = bytes | memoryview


@dataclass(frozen=True)
class Stored:
    skeleton: ModelProto
    blobs: Sequence[memoryview]
    #: The model's own file and then those of its external data, if it had any.
    sources: Sequence[Path] = ()

    def blob(self, tensor: TensorProto) -> memoryview | None:
        if tensor.data_location != TensorProto.EXTERNAL:
            return None
        return self.blobs[int(tensor.external_data[0].value[1:])]

    def array(self, tensor: TensorProto) -> Array:
        """The elements of a tensor whose type has whole bytes."""
        if (blob := self.blob(tensor)) is None:
            return numpy_helper.to_array(tensor)
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type).newbyteorder("<")
        return np.frombuffer(blob, dtype).reshape(tuple(tensor.dims))

    def copy(self) -> ModelProto:
        model = ModelProto()
        model.CopyFrom(self.skeleton)
        return model

    def without_defaults(self) -> Stored:
        """The model in which each input that has a default is that constant."""
        model = self.copy()
        defaults = {tensor.name for tensor in model.graph.initializer}
        protos.remove(model.graph.input, lambda x: x.name in defaults)
        return Stored(model, self.blobs)

    @property
    def size(self) -> int:
        """The bytes of the model, with its weights."""
        return sum(map(len, self.whole()))

    def whole(self) -> list[Piece]:
        """The model as one file. Protobuf would copy each weight twice to write it."""
        model, weights = self.copy(), list[Piece]()
        for tensor in model.graph.initializer:
            blob = self._detached(tensor)
            data = [] if blob is None else _field(tensor.RAW_DATA_FIELD_NUMBER, [blob])
            number = model.graph.INITIALIZER_FIELD_NUMBER
            weights += _field(number, [tensor.SerializeToString(), *data])
        del model.graph.initializer[:]
        for tensor in protos.all_tensors(model):
            if (blob := self._detached(tensor)) is not None:
                tensor.raw_data = bytes(blob)
        graph = [model.graph.SerializeToString(), *weights]
        model.ClearField("graph")
        return [model.SerializeToString(), *_field(model.GRAPH_FIELD_NUMBER, graph)]

    def _detached(self, tensor: TensorProto) -> memoryview | None:
        if (blob := self.blob(tensor)) is not None:
            _clear_location(tensor)
        return blob

    def save(self, path: files.PathLike, apart: bool = False) -> None:
        """The weights go to PATH.data if asked, if they came so, or if they must."""
        if not self.blobs or not (apart or self.sources or self.size > MAX_BYTES):
            with files.replacing(path) as file:
                file.writelines(self.whole())
            return
        model, beside = self.copy(), Path(f"{path}.data")
        own, *data = self.sources or [Path()]
        if beside.resolve() in data and Path(path).resolve() != own:
            raise Error(f"{beside}: it holds the weights of {own}; take another name")
        with files.replacing(path) as file, files.replacing(beside) as weights:
            end = 0
            for tensor in protos.all_tensors(model):
                if (blob := self.blob(tensor)) is not None:
                    end += weights.write(bytes(-end % _ALIGNMENT))
                    _locate(tensor, location=beside.name, offset=end, length=len(blob))
                    end += weights.write(blob)
                    _release(blob)
            file.write(model.SerializeToString())
            file.flush()  # a full disk shows before either file is replaced


def _release(blob: memoryview) -> None:
    """Let go of the pages of a mapped file, which a runtime is about to load again."""
    if isinstance(blob.obj, mmap.mmap) and sys.platform != "win32":
        blob.obj.madvise(mmap.MADV_DONTNEED)


def _varint(number: int) -> Iterator[int]:
    while number > 0x7F:
        yield number & 0x7F | 0x80
        number >>= 7
    yield number


def _field(number: int, pieces: list[Piece]) -> list[Piece]:
    """A protobuf field of bytes, or of a message."""
    return [
        bytes([*_varint(number << 3 | 2), *_varint(sum(map(len, pieces)))]),
        *pieces,
    ]


def _clear_location(tensor: TensorProto) -> None:
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")


def _locate(tensor: TensorProto, **entries: object) -> None:
    _clear_location(tensor)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))


def hold(tensor: TensorProto, data: memoryview, blobs: list[memoryview]) -> None:
    """Make these bytes a tensor's contents; if they are many, as a new blob."""
    may_be_sizes = tensor.data_type in (TensorProto.INT32, TensorProto.INT64)
    if len(data) < (_SIZES_BYTES if may_be_sizes else SMALL_BYTES):
        _clear_location(tensor)
        tensor.raw_data = bytes(data)
    else:
        tensor.ClearField("raw_data")
        _locate(tensor, location=f"#{len(blobs)}")
        blobs.append(data)


def _bytes_of(tensor: TensorProto) -> int:
    """What a tensor's shape and type call for. Types narrower than a byte are packed."""
    try:
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
    except KeyError:
        raise Error(f"the tensor {tensor.name!r} has no known type") from None
    name, bits = TensorProto.DataType.Name(tensor.data_type), 8 * dtype.itemsize
    digits = name.removeprefix("U").removeprefix("INT").removeprefix("FLOAT")
    if bits == 8 and digits[0].isdigit():
        bits = int(digits[0])
    return -(-math.prod(tensor.dims) * bits // 8)


class _Folder:
    """The external data of the model at a path."""

    def __init__(self, model: Path) -> None:
        self._model = model
        self.mapped: dict[Path, memoryview] = {}

    def data(self, tensor: TensorProto) -> memoryview:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        what = f"the external data {location!r} of {tensor.name!r}"
        try:
            start = int(entries.get("offset", 0))
            length = int(entries.get("length", _bytes_of(tensor)))
            whole = self._file(location, what)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            cause = getattr(error, "strerror", None) or error
            raise Error(f"cannot read {what}: {cause}") from None
        if min(start, length) < 0 or start + length > len(whole):
            raise Error(f"{what} ends too soon")
        return whole[start : start + length]

    def _file(self, location: str, what: str) -> memoryview:
        path = (self._model.parent / location).resolve()
        # A download cache links a model and its data to two files of another folder.
        homes = self._model.parent.resolve(), self._model.resolve().parent
        plain = not Path(location).is_absolute() and ".." not in Path(location).parts
        if not (plain and any(map(path.is_relative_to, homes))):
            raise Error(f"{what} lies outside the model's folder")
        if path not in self.mapped:
            size = path.stat().st_size
            if not path.is_file():
                raise Error(f"{what} is no file")
            with path.open("rb") as file:
                held = size and mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            self.mapped[path] = memoryview(held or b"")
            files.refuse_pointer(self.mapped[path], what)
        return self.mapped[path]


def load(data: bytes, path: Path) -> Stored:
    """The model that a file holds. External data is mapped, and not read."""
    model, folder, blobs = ModelProto(), _Folder(path), list[memoryview]()
    try:
        model.ParseFromString(data)
    except MemoryError:
        raise
    except Exception:  # protobuf's own, which is no dependency of ours
        raise Error("it is no ONNX model, or it is cut short or damaged") from None
    if not (model.ir_version and model.HasField("graph") and model.opset_import):
        raise Error(
            "it is no ONNX model, or it is cut short: a graph or an opset is missing"
        )
    for tensor in protos.all_tensors(model):
        if tensor.data_location == TensorProto.EXTERNAL:
            contents = folder.data(tensor)
        elif tensor.HasField("raw_data"):
            contents = memoryview(tensor.raw_data)
        else:
            _check(tensor)
            continue
        if len(contents) != _bytes_of(tensor) or min(tensor.dims, default=0) < 0:
            shape = list(tensor.dims)
            raise Error(
                f"{len(contents)} bytes do not fit {tensor.name!r}, of shape {shape}"
            )
        hold(tensor, contents, blobs)
    sources = [path.resolve(), *folder.mapped] if folder.mapped else []
    # Protobuf frees nothing that was cleared until the whole message goes.
    return Stored(ModelProto.FromString(model.SerializeToString()), blobs, sources)


def _check(tensor: TensorProto) -> None:
    """A tensor that lists its numbers must list them all."""
    try:
        onnx.checker.check_tensor(tensor)
        numpy_helper.to_array(tensor)
    except (onnx.checker.ValidationError, ValueError, TypeError, KeyError):
        raise Error(
            f"the elements of {tensor.name!r} do not fit its shape or type"
        ) from None
