"""Devices and IPs as data, and their cycle counts."""
