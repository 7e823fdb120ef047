"""Builds the released gRPC clients, and works them from Python."""
