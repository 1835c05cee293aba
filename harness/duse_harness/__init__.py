"""Judges PyTorch tasks for duse, which embeds this package and starts `duse_harness.server`."""
