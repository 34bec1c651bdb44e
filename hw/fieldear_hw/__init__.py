"""Sources, file readers and simulated devices. Each subpackage is a plugin."""
