"""Stage three: how accurate a model is, and how well its explanations match the truth."""
