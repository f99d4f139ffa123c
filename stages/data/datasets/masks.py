"""Read masks that are stored as pictures."""

from pathlib import Path

import numpy as np
from PIL import Image


def read_values(file: Path) -> np.ndarray:
    """A picture's stored values, with no conversion of its palette or colours."""
    with Image.open(file) as image:
        return np.asarray(image)
