"""Stage one: photos, through a frozen backbone, into the feature cache."""
