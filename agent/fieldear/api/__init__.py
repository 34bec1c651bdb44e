"""What plugins are made of. Import these names from `fieldear`."""
