"""Dividing a device among models."""
