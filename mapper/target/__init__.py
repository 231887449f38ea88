"""Devices and IPs as data, and their cycle counts."""

from mapper.target.catalogue import DEFAULT_IP, listed_targets, make_target, resolve_target
from mapper.target.devices import DEVICE_NAMES, load_device

__all__ = ["DEFAULT_IP", "DEVICE_NAMES", "listed_targets", "load_device", "make_target", "resolve_target"]
