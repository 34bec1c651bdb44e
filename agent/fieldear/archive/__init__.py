"""`fieldear analyze`, from one file to an archive on a cluster."""
