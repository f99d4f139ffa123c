"""CIFAR-10 and CIFAR-100 (Krizhevsky 2009), in their binary and Python versions."""

import pickletools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from stages.console import progress
from stages.data.datasets.download import Download
from stages.data.datasets.model import Dataset, Photo, Split
from stages.data.datasets.published import Published, lines
from stages.data.datasets.staging import build_once, fingerprint

SHAPE = (3, 32, 32)
BYTES_PER_PHOTO = 3 * 32 * 32
SITE = "https://www.cs.toronto.edu/~kriz"


@dataclass(frozen=True)
class _Cifar:
    name: str
    batches: dict[str, Split]  # The binary version's files have these names and `.bin`.
    binary_names: str
    python_names: str
    label_bytes: int  # In the binary version. The last of them is the fine label.
    key_prefix: str  # Of `labels` and `label_names` in the Python version.

    def read(self, root: Path, scratch: Path) -> Dataset:
        if (root / self.binary_names).exists():
            names = lines(root / self.binary_names)
            files = [root / f"{batch}.bin" for batch in self.batches]
            contents = list(map(self._binary_batch, files))
        else:
            names = _literals(root / self.python_names)[f"{self.key_prefix}label_names"]
            files = [root / batch for batch in self.batches]
            contents = list(map(self._python_batch, files))
        pixels_of = {
            Photo(f"{batch}/{row:05}.png", (names[label],), split): planes
            for (batch, split), content in zip(self.batches.items(), contents, strict=True)
            for row, (label, planes) in enumerate(zip(*content, strict=True))
        }

        def unpack(folder: Path) -> None:
            for batch in self.batches:
                (folder / batch).mkdir()
            with progress(f"Unpacking {self.name}", len(pixels_of), "photos") as advance:
                for photo, planes in pixels_of.items():
                    Image.fromarray(planes.transpose(1, 2, 0)).save(folder / photo.path)
                    advance(1)

        folder = build_once(scratch / f"{self.name}-{fingerprint(files)}", unpack)
        return Dataset(self.name, folder, list(pixels_of))

    def _binary_batch(self, file: Path) -> tuple[list[int], np.ndarray]:
        records = np.fromfile(file, np.uint8).reshape(-1, self.label_bytes + BYTES_PER_PHOTO)
        labels, pixels = np.hsplit(records, [self.label_bytes])
        return labels[:, -1].tolist(), pixels.reshape(-1, *SHAPE)

    def _python_batch(self, file: Path) -> tuple[list[int], np.ndarray]:
        found = _literals(file)
        pixels = np.frombuffer(found["data"].encode("latin-1"), np.uint8)
        return found[f"{self.key_prefix}labels"], pixels.reshape(-1, *SHAPE)


def _literals(file: Path) -> dict[str, Any]:
    """A pickled dictionary's lists, and its array's buffer as `data`, with nothing executed."""
    found: dict[str, Any] = {}
    stack: list[Any] = []
    items: list[Any] = []
    for opcode, value, _ in pickletools.genops(file.read_bytes()):
        if opcode.name == "EMPTY_LIST":
            items = found[stack.pop()] = []
        elif opcode.name == "MARK":
            stack = []
        elif opcode.name in ("APPEND", "APPENDS"):
            items += stack
            stack = []
        elif isinstance(value, str) and len(value) >= BYTES_PER_PHOTO:
            found["data"] = value
        elif opcode.name.startswith(("BININT", "SHORT_BINSTRING")):
            stack.append(value)
    return found


CIFAR10 = Published(
    folders=("cifar-10-batches-py", "cifar-10-batches-bin"),
    marker="batches.meta*",
    read=_Cifar(
        name="cifar10",
        batches={**{f"data_batch_{n}": "train" for n in range(1, 6)}, "test_batch": "test"},
        binary_names="batches.meta.txt",
        python_names="batches.meta",
        label_bytes=1,
        key_prefix="",
    ).read,
    downloads=(Download(f"{SITE}/cifar-10-python.tar.gz", "c58f30108f718f92721af3b95e74349a"),),
)
CIFAR100 = Published(
    folders=("cifar-100-python", "cifar-100-binary"),
    marker="train*",
    read=_Cifar(
        name="cifar100",
        batches={"train": "train", "test": "test"},
        binary_names="fine_label_names.txt",
        python_names="meta",
        label_bytes=2,
        key_prefix="fine_",
    ).read,
    downloads=(Download(f"{SITE}/cifar-100-python.tar.gz", "eb9058c3a382ffc7106e4002c42a8d85"),),
)
