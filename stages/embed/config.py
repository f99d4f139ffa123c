"""The settings of `pipeline embed`."""

import re
from dataclasses import dataclass

from cache.errors import PipelineError
from stages.images.decode_options import NAMED_RANGES
from stages.images.encoding import MAX_SIDE, MIN_SIDE, Size
from stages.images.scaling import Range
from stages.settings import check_settings, setting

MANY_PHOTOS = 1200  # With this many to train on, an augmented view no longer repays its time.


@dataclass(frozen=True)
class EmbedConfig:
    dataset: str = setting("demo", "A data set's name, a folder of class folders, or a table.")
    root: str | None = setting(None, "A named data set's folder, or where a table's paths start.")
    path_column: str | None = setting(None, "The heading of a table's photos.")
    label_column: str | None = setting(None, "The heading of a table's labels.")
    group_column: str | None = setting(None, "The heading of what must stay in one split.")
    mask_column: str | None = setting(None, "The heading of a table's mask files.")
    label_separator: str | None = setting(None, "What stands between several labels, or none.")
    pixel_range: str | None = setting(
        None, "Black and white in deep photos, as in 0:4095, or per-file. By default, chosen."
    )
    page: int = setting(1, "The page or frame to use, of files that have several.", min=1)
    bands: str | int | None = setting(None, "A TIFF's bands to use: one, or three as in 4,3,2.")
    backbone: str = setting(
        "vit_small_patch14_dinov2.lvd142m", "A timm model, or hf-hub:OWNER/NAME."
    )
    weights: str | None = setting(None, "A local .safetensors file, in place of the hub's.")
    backbone_args: str | None = setting(
        None, "For its constructor, as in init_values=1e-5,depth=24."
    )
    mean: str | None = setting(None, "In place of the backbone's own, as in 0.485,0.456,0.406.")
    std: str | None = setting(None, "In place of the backbone's own, as in 0.229,0.224,0.225.")
    size: str | int = setting("224", "A view's side in pixels, or WIDTHxHEIGHT.")
    tile: int | None = setting(
        None, "The side of the pieces in which the backbone sees a view; 0 for none.", min=0
    )
    ignore: str | None = setting(None, "A picture that is white where every photo is to be hidden.")
    within: str | None = setting(
        None, "A run, outside whose evidence the backbone is to see nothing."
    )
    views: int | None = setting(
        None,
        "Augmented views of each training photo. "
        f"By default 1, or 0 from {MANY_PHOTOS:,} photos or tiles.",
        min=0,
        max=64,
    )
    turned_views: int = setting(0, "Further views that are rotated and scaled.", min=0, max=64)
    flip: bool = setting(True, "Mirror half of the augmented views.")
    recolour: bool = setting(True, "Change the colours of augmented views.")
    storage: str = setting(
        "int4", "How tokens are stored: int4, int8 or fp16.", choices=("int4", "int8", "fp16")
    )
    compression: str | None = setting(
        None,
        "Of a new cache: zstd or none. By default, zstd in a bucket.",
        choices=("zstd", "none"),
    )
    framing: str | None = setting(
        None,
        "The evaluation view: centre (the papers' sets) or whole (your own photos).",
        choices=("centre", "whole"),
    )
    probes: int = setting(300, "Training photos to probe by region, for grounding.", min=0)
    group_by_folder: bool = setting(False, "Keep each CLASS/GROUP subfolder in one split.")
    skip_unreadable: bool = setting(False, "Go on without unreadable photos, and record them.")
    images_per_chunk: int = setting(256, "The most images in a file of a new cache.", min=1)

    def __post_init__(self) -> None:
        check_settings(self)
        _ = self.view_size, self.given_range, self.band_numbers

    @property
    def view_size(self) -> Size:
        found = re.fullmatch(r"(\d+)(?:\s*[x\u00d7]\s*(\d+))?", str(self.size).strip().lower())
        size = Size(int(found[1]), int(found[2] or found[1])) if found else None
        if size is None or min(size) < MIN_SIDE or max(size) > MAX_SIDE:
            raise PipelineError(
                f"--size must be a side or WIDTHxHEIGHT, from {MIN_SIDE} to {MAX_SIDE} pixels "
                f"each, not {self.size!r}."
            )
        return size

    @property
    def given_range(self) -> str | None:
        if self.pixel_range is None or self.pixel_range in NAMED_RANGES:
            return self.pixel_range
        try:
            return str(Range.parse(self.pixel_range))
        except ValueError:
            raise PipelineError(
                "--pixel-range must be LOW:HIGH with LOW the lower, as in 0:4095, or per-file or "
                f"version-1, not {self.pixel_range!r}."
            ) from None

    @property
    def band_numbers(self) -> tuple[int, ...] | None:
        if self.bands is None:
            return None
        if not re.fullmatch(r"[1-9]\d*((,[1-9]\d*){2})?", text := str(self.bands).replace(" ", "")):
            raise PipelineError(
                "--bands must be one band, or those for red, green and blue as in 4,3,2, numbered "
                f"from 1, not {self.bands!r}."
            )
        return tuple(map(int, text.split(",")))
