"""One verdict on a set of nodes, from inside a job and with no daemon."""
