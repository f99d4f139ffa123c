"""Decoding photos, cutting views from them, and their geometry."""
