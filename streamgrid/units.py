"""Memory and energy in the units that people read."""

BITS_IN_KIB = 8 * 1024


def kib(bits: float) -> str:
    return f"{bits / BITS_IN_KIB:,.1f} KiB" if bits >= BITS_IN_KIB else f"{bits:,.0f} bits"


def joules(picojoules: float) -> str:
    for prefix, size in (("m", 1e9), ("u", 1e6), ("n", 1e3)):
        if picojoules >= size:
            return f"{picojoules / size:,.1f} {prefix}J"
    return f"{picojoules:.1f} pJ"
