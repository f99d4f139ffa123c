"""The Zarr feature cache. It knows nothing of images, backbones or heads."""
