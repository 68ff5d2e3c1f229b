"""All pairs of atoms within a cutoff, in open or periodic cells."""
