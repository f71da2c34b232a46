"""Makes the files that are derived from the source. Not part of the installed product."""
