"""`conslt data split`: dividing one set of rows into train, dev and test without leaks."""
