"""Why a model decides as it does: exemplars, pictures, the pixel audit and the report."""
