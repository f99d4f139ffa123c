"""Tables of photos and labels. Each format is read into a `Table`, and `rows` reads that."""
