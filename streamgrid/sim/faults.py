"""What every backend says when a schedule is broken."""


def overflow(buffer: str, depth: int) -> str:
    return f"buffer {buffer!r} overflowed its depth of {depth}"


def early_read(stage: str, buffer: str) -> str:
    return f"stage {stage!r} read buffer {buffer!r} before its token was written"
