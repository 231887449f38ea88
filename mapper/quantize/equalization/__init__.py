"""Rescales channels so that one 8-bit range suits them all."""
