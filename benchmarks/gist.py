"""GIST-512 descriptors (Oliva and Torralba, 2001) of small RGB images."""

import numpy as np
from scipy import fft

SCALES, ORIENTATIONS, GRID = 4, 8, 4
_MARGIN = 8  # mirrored pixels around an image, against the FFT's wrap-around
_BATCH = 32


def describe(images: np.ndarray) -> np.ndarray:
    """Gabor magnitudes averaged on a grid, for `images` of shape (n, side, side, 3)."""
    side = images.shape[1]
    filters = _gabor_filters(side + 2 * _MARGIN)
    cells = np.zeros((side + 2 * _MARGIN, GRID), np.float32)
    cells[_MARGIN + np.arange(side), np.arange(side) * GRID // side] = GRID / side
    descriptors = []
    for start in range(0, len(images), _BATCH):
        grey = images[start : start + _BATCH].mean(axis=3, dtype=np.float32)
        spectra = fft.fft2(_mirrored(_normalise_contrast(grey)))
        magnitudes = np.abs(fft.ifft2(spectra[:, None] * filters, overwrite_x=True))
        descriptors.append((cells.T @ magnitudes @ cells).reshape(len(grey), -1))
    return np.concatenate(descriptors)


def _mirrored(grey: np.ndarray) -> np.ndarray:
    return np.pad(grey, ((0, 0), (_MARGIN, _MARGIN), (_MARGIN, _MARGIN)), "symmetric")


def _frequencies(size: int) -> np.ndarray:
    """Cycles an image, as complex numbers in the FFT's order."""
    cycles = fft.fftfreq(size, 1 / size)
    return cycles[None, :] + 1j * cycles[:, None]


def _normalise_contrast(grey: np.ndarray) -> np.ndarray:
    """Log intensity, high-passed and divided by its local deviation."""
    image = _mirrored(np.log1p(grey))
    gaussian = np.exp(-np.log(2) * np.abs(_frequencies(image.shape[1]) / 4) ** 2).astype("f4")

    def blur(values: np.ndarray) -> np.ndarray:
        return fft.ifft2(fft.fft2(values) * gaussian).real

    detail = image - blur(image)
    detail /= 0.2 + np.sqrt(np.abs(blur(detail**2)))
    return detail[:, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]


def _gabor_filters(size: int) -> np.ndarray:
    frequency = _frequencies(size)
    filters = []
    for scale in range(SCALES):
        radial = 3.5 * (np.abs(frequency) / size / (0.3 / 1.85**scale) - 1) ** 2
        for orientation in range(ORIENTATIONS):
            angle = np.angle(frequency * np.exp(1j * np.pi * orientation / ORIENTATIONS))
            filters.append(np.exp(-radial - 2 * np.pi * angle**2))
    return np.array(filters, np.float32)
