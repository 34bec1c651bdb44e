"""The parts of training. They need torch, and a running station never imports them."""
