"""The settings of `pipeline embed`."""

from dataclasses import dataclass

from stages.settings import check_settings, setting


@dataclass(frozen=True)
class EmbedConfig:
    dataset: str = setting("demo", "A data set's name, a folder of class folders, or a table.")
    root: str | None = setting(None, "A named data set's folder, or where a table's paths start.")
    backbone: str = setting("vit_small_patch14_dinov2.lvd142m", "A timm vision transformer.")
    weights: str | None = setting(None, "A local .safetensors file, in place of the hub's.")
    size: int = setting(224, "The side of a view, in pixels.", least=16, most=2048)
    views: int = setting(1, "Augmented views of each training photo.", least=0, most=64)
    turned_views: int = setting(0, "Further views that are rotated and scaled.", least=0, most=64)
    storage: str = setting("int4", "How tokens are stored: int4, int8 or fp16.")
    framing: str | None = setting(
        None,
        "The evaluation view: centre (the papers' sets) or whole (your own photos).",
        choices=("centre", "whole"),
    )
    probes: int = setting(300, "Training photos to probe by region, for grounding.", least=0)
    group_by_folder: bool = setting(False, "Keep each CLASS/GROUP subfolder in one split.")
    skip_unreadable: bool = setting(False, "Go on without unreadable photos, and record them.")
    images_per_chunk: int = setting(256, "The most images in a file of a new cache.", least=1)

    def __post_init__(self) -> None:
        check_settings(self)
