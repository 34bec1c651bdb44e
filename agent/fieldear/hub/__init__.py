"""`fieldear hub`: collects a fleet's events, and makes events of its own (docs/hub.md)."""
