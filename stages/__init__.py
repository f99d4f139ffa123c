"""The stages, none of which imports another, and the layers below that they share."""
