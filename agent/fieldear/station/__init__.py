"""The daemon. docs/architecture.md shows how its processes and threads fit together."""
