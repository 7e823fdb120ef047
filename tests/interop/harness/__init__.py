"""What the interop suite and the benchmark share: tools, a cluster and client processes."""
