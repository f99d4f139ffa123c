"""Everything that decides which tokens a photo gives."""

from dataclasses import MISSING, dataclass, fields, replace
from typing import Any, NamedTuple, Self

from stages.images.decode_options import VERSION_1, DecodeOptions

PREPROCESSING_VERSION = 1  # Raise it with any change to the pixels of a view.
MIN_SIDE, MAX_SIDE = 16, 4096  # Of a view.
_ALWAYS_RECORDED = ("banner", "preprocessing")
_OF_THE_DATA_SET = ("banner", "pixel_range", "page", "bands")


class Size(NamedTuple):
    """Of a view, in pixels."""

    width: int
    height: int

    def __str__(self) -> str:
        return str(self.width) if self.width == self.height else f"{self.width}x{self.height}"


@dataclass(frozen=True)
class Encoding:
    """The backbone and preprocessing, as a cache and its models record them."""

    backbone: str
    weights: str  # The file's hash.
    size: Size
    framing: str
    banner: int = 0  # Pixels to ignore at the bottom of every photo.
    preprocessing: int = PREPROCESSING_VERSION
    tile: int = 0  # The side of the pieces in which the backbone sees a view; 0 for all at once.
    arguments: dict[str, Any] | None = None  # For the backbone's constructor.
    mean: list[float] | None = None  # In place of the backbone's own normalisation.
    std: list[float] | None = None
    pixel_range: str = VERSION_1  # These three are the fields of a `DecodeOptions`.
    page: int = 1
    bands: list[int] | None = None
    architecture: str | None = None  # timm's name for a backbone that is named by its repository.
    attention_pool: bool = False  # Without a class token, use this in place of the patches' mean.
    token_norm: bool = False  # Standardise each token, for a backbone that has no final norm.
    ignore: str | None = None  # A mask of what to hide in every photo, as a PNG in base64.
    gate: str | None = None  # The rule that picks a second pass's patches, packed as text.

    @property
    def decoding(self) -> DecodeOptions:
        return DecodeOptions(self.pixel_range, self.page, tuple(self.bands) if self.bands else None)

    def with_decoding(self, decoding: DecodeOptions) -> Self:
        bands = list(decoding.bands) if decoding.bands else None
        return replace(self, pixel_range=decoding.pixel_range, page=decoding.page, bands=bands)

    def differs_from(self, other: Self) -> str | None:
        """The first field that differs, apart from those that belong to the data set."""
        names = (name for name in vars(self) if name not in _OF_THE_DATA_SET)
        return next((name for name in names if getattr(self, name) != getattr(other, name)), None)

    @property
    def weights_file(self) -> str:
        """The name under which local weights travel with a cache and its runs."""
        return f"backbone-{self.weights[:8]}.safetensors"

    def to_json(self) -> dict[str, Any]:
        """An option that is not in use is left out, so adding one changes no cache's identity."""
        record = {
            f.name: getattr(self, f.name)
            for f in fields(self)
            if f.default is MISSING
            or f.name in _ALWAYS_RECORDED
            or getattr(self, f.name) != f.default
        }
        width, height = self.size
        return record | {"size": width if width == height else [width, height]}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Self:
        given, size = dict(record), record["size"]
        given["size"] = Size(size, size) if isinstance(size, int) else Size(*size)
        return cls(**given)
