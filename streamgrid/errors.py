"""The errors that StreamGrid raises on purpose. Each message names the cause and the way out."""


class StreamGridError(Exception):
    """Base of every error that the command line prints without a traceback."""


class InputError(StreamGridError, ValueError):
    """A file, argument or setting cannot be used. Exit status 2."""


class GraphError(InputError):
    """A graph is wrongly built; the message names the stage. Exit status 2."""


class ToolError(StreamGridError):
    """An outside program or optional package is missing, too old or failed. Exit status 2."""


class CheckError(StreamGridError):
    """A check failed: a mismatch, an overflow, a hang or an unmet target. Exit status 1."""
