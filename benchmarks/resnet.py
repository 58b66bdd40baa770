"""The pooled features of a pretrained ResNet-18 (He et al., 2016), in NumPy."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from threadpoolctl import threadpool_limits

_MODEL = "timm/resnet18.a1_in1k"
_MEAN, _DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
_SIDE = 64  # the network halves its input five times
_BATCH_IMAGES = 32


def _windows(maps, size, stride):
    """[image, y, x, dy, dx, channel]"""
    padded = np.pad(maps, ((0, 0), *[(size // 2, size // 2)] * 2, (0, 0)))
    windows = sliding_window_view(padded, (size, size), axis=(1, 2))[:, ::stride, ::stride]
    return np.moveaxis(windows, 3, -1)


def _layers(arrays):
    """Each convolution by name, with the batch normalisation that follows it folded in."""
    layers = {}
    for key, filters in arrays.items():
        if filters.ndim == 4:
            name = key.removesuffix(".weight")
            norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
            gain = arrays[f"{norm}.weight"] / np.sqrt(arrays[f"{norm}.running_var"] + 1e-5)
            offsets = arrays[f"{norm}.bias"] - gain * arrays[f"{norm}.running_mean"]
            layers[name] = np.ascontiguousarray(filters.transpose(2, 3, 1, 0) * gain), offsets
    return layers


def _features(layers, images):
    def convolve(name, maps, stride=1):
        filters, offsets = layers[name]
        return np.tensordot(_windows(maps, len(filters), stride), filters, 3) + offsets

    maps = (images.astype(np.float32) / 255 - _MEAN) / _DEVIATION
    maps = _windows(convolve("conv1", maps, 2).clip(0), 3, 2).max(axis=(3, 4))
    for block in (f"layer{stage}.{turn}" for stage in range(1, 5) for turn in range(2)):
        stride = 2 if f"{block}.downsample.0" in layers else 1
        change = convolve(f"{block}.conv2", convolve(f"{block}.conv1", maps, stride).clip(0))
        kept = convolve(f"{block}.downsample.0", maps, 2) if stride == 2 else maps
        maps = (kept + change).clip(0)
    return maps.mean(axis=(1, 2))


def describe(images):
    """512 features for each RGB image."""
    from huggingface_hub import hf_hub_download
    from PIL import Image
    from safetensors.numpy import load_file

    layers = _layers(load_file(hf_hub_download(_MODEL, "model.safetensors")))

    def describe_batch(batch):
        resized = [Image.fromarray(image).resize((_SIDE, _SIDE)) for image in batch]
        return _features(layers, np.stack(resized))

    batches = np.array_split(images, -(-len(images) // _BATCH_IMAGES))
    with threadpool_limits(1), ThreadPoolExecutor(os.process_cpu_count()) as pool:
        return np.vstack(list(pool.map(describe_batch, batches)))
