"""Data sources, splits, preprocessing and augmentation."""
