"""What to do about each kind of finding."""

from stages.data.giveaways import CURE

LOOK = (
    "Compare a few photos of each class, and look for a background, border, mark or text that goes "
    "with the labels."
)
MASKS = (
    "Show the model where to look: draw masks or boxes on about ten training photos, name them in "
    "a `mask` column, run `pipeline embed` and `pipeline fit-head --masks 10`, and audit again."
)
IGNORE = (
    "If it is always in one place, paint that place white on a black picture, and run `pipeline "
    "embed` with --ignore and that file."
)
WITHIN = (
    "If the shortcut outlasts the masks, run `pipeline embed` with --within and that run, and "
    "train again. The backbone then sees nothing but the evidence."
)
VARY = (
    "Add photos in which it goes with the other classes. Keep each site, patient or session on one "
    "side of the split with a `group` column."
)
SHORTCUT = (LOOK, IGNORE, MASKS, WITHIN, VARY)
SOURCES = (CURE,)
MAPS = ("Do not use these maps to say where the class is.", MASKS)
OTHER_SOURCE = (
    "Test on photos from a source that gave no training photos: name each photo's source in a "
    "`group` column, or pass their cache to `pipeline evaluate --features`. A texture carries over "
    "to a new source, and a shortcut does not.",
)
MORE_PHOTOS = ("Audit more photos: raise --sample, or add test photos.",)
BETTER_MODEL = ("Improve the model first, with more training photos, or add test photos.",)
EMBED_AGAIN = (
    "This cache does not record whether size, format or camera gives the class away. Run "
    "`pipeline embed` again to check: it keeps the features that it has.",
)
