"""The station's page. The hub's is built from `web`, `guard` and `assets/common`."""
