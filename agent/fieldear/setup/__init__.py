"""Setting a station up and checking it: `init`, `doctor`, `bench` and `plugins`."""
