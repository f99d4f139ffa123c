"""Why a file gives no picture."""

from cache.errors import PipelineError


class Unreadable(PipelineError):
    """A file that gives no picture. The message is the reason, without the file's name."""
