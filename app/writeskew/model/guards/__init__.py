"""Guards as data: the steps, the catalog, and each statement's SQL with its model effect."""
