"""The report of a scan: a matrix of pairs, with the counterexamples under it."""
