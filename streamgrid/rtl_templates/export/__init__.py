"""What `rtl/` holds beside the design, so that it is of use without StreamGrid."""
