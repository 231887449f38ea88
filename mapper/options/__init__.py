"""The options of a compile: one table for the flags, the variables, Python, the zoo and the reference page."""

from mapper.options.table import Options, QuantizeSettings, SearchSettings

__all__ = ["Options", "QuantizeSettings", "SearchSettings"]
