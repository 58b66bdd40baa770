"""Makes image files for tests."""

import numpy as np
from PIL import Image


def picture(seed, size=(320, 240)):
    """Smooth, so that its hash survives scaling and compression."""
    colours = np.random.default_rng(seed).integers(256, size=(6, 8, 3), dtype=np.uint8)
    return Image.fromarray(colours).resize(size, Image.Resampling.BICUBIC)


def write_album(folder, n_pictures=6):
    """Each even picture also has a thumbnail, which is listed first, and a coarser copy."""
    (folder / "a small").mkdir(parents=True)
    for number in range(n_pictures):
        picture(number).save(folder / f"p{number}.jpg", quality=95)
        if number % 2 == 0:
            picture(number).resize((160, 120)).save(folder / "a small" / f"p{number}.PNG")
            picture(number).save(folder / f"coarse{number}.jpeg", quality=60)
    return folder
