"""What the rows are built from: processes, load, peers, clusters and figures."""
