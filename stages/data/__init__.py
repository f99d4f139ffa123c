"""Data sets, label files, masks, near copies and splits."""
