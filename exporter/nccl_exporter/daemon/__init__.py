"""The clock, and the wiring of the other packages."""
