"""Backbone and head together: predict, and export."""
