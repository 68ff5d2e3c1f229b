"""The designs that `compare` sets side by side."""

BUNDLED = {
    "double_buffered": f"{__name__}.off_chip:DoubleBuffered",
    "cached": f"{__name__}.off_chip:Cached",
    "unsplit": f"{__name__}.unsplit:Unsplit",
    "one_chunk": f"{__name__}.generated:OneChunk",
    "mesorasi": f"{__name__}.networks:Mesorasi",
    "pointacc": f"{__name__}.networks:PointAcc",
    "tigris": f"{__name__}.buckets:Tigris",
    "quicknn": f"{__name__}.buckets:QuickNN",
    "gscore": f"{__name__}.gscore:GSCore",
    "isolated": f"{__name__}.generated:Isolated",
    "split": f"{__name__}.generated:NoDeadline",
    "streamgrid": f"{__name__}.generated:StreamGrid",
}
