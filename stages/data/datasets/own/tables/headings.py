"""The headings that we know, best first, without their case, spaces and punctuation."""

PATH = ("path", "filepath", "imagepath", "filename", "file", "image", "img", "photo")
# These count only if no other column has photos' names in it.
PATH_IDS = (
    *("imagename", "imagefile", "imageid", "imageindex", "imgname", "imgid", "photoid"),
    *("isicid", "fname", "idcode", "id"),
)
LABEL = ("label", "labels", "finelabel", "class", "classname", "category")
# These count only if none of those is there.
OTHER_LABEL = (
    *("classes", "categories", "classid", "categoryid", "labelname", "target", "tags"),
    *("species", "breed", "diagnosis", "findinglabel", "findinglabels"),
    *("objectscategory", "objectscategories", "objectslabel"),
)
SPLIT = ("split", "set", "subset")
GROUP = ("group", "groupid")
MASK = ("mask", "maskpath", "maskfile", "maskfilename", "masks", "segmentation")
# A heading with one of these words is worth suggesting for --group-column.
GROUP_WORDS = {"patient", "lesion", "subject", "study", "site", "location", "camera", "sequence"}
