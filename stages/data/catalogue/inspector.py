"""Learn all that a catalogue needs from one reading of a photo and its masks."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stages.data.catalogue.masks import masks_of, own_mask, published_mask
from stages.data.catalogue.provenance import read_provenance
from stages.data.catalogue.signature import DECODE_SIDE, signature
from stages.data.datasets.model import Photo
from stages.images.decode import Unreadable, decode
from stages.images.decode_options import DecodeOptions
from stages.images.keys import content_hash

Found = dict[str, Any] | str  # A photo's part of its row in the survey, or why it is unreadable.


@dataclass(frozen=True)
class Inspector:
    root: Path
    is_own: bool
    decoding: DecodeOptions  # Its pixel range is per file, as the data set's is yet to be chosen.

    def inspect_each(self, photos: Sequence[Photo]) -> list[Found]:
        return [self.inspect(photo) for photo in photos]

    def inspect(self, photo: Photo) -> Found:
        try:
            photo.path.encode()
            data = (self.root / photo.path).read_bytes()
            decoded = decode(data, DECODE_SIDE, self.decoding)
        except UnicodeEncodeError:
            return "its name is not valid UTF-8"
        except (Unreadable, OSError, ValueError) as error:
            return getattr(error, "strerror", None) or str(error)
        found = {
            "hash": content_hash(data),
            "width": decoded.width,
            "height": decoded.height,
            "orientation": decoded.orientation,
            **(decoded.extent._asdict() if decoded.extent else {}),
            "is_ordinary": decoded.is_ordinary,
            "n_pages": decoded.n_pages,
            "n_unused_bands": decoded.n_unused_bands,
            "is_cut_short": decoded.is_cut_short,
            **read_provenance(data)._asdict(),
            "signature": signature(decoded.image),
        }
        for kind, mask in masks_of(photo).items():
            try:
                found[kind] = own_mask(mask, decoded) if self.is_own else published_mask(mask)
            except (OSError, ValueError) as error:
                return f"its mask {mask.file} cannot be used: {error}"
        return found
