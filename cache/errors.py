"""The one exception that reaches users as a message instead of a traceback."""


class PipelineError(Exception):
    """A problem that the user can put right. The message names the cause and the cure."""
