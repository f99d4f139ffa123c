"""One prediction's explanation, its exemplars and its pictures."""
