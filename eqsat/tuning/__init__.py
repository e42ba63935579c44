"""Measuring on this machine: the backends, `--tune` and `eqsat calibrate`."""
