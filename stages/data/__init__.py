"""Data sets, label files, masks, near copies and splits."""

NEAR_COPIES = "similar-"  # How the name of a group starts, if we made it and the user did not.
