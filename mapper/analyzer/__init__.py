"""The analyzer: a web page that shows details.json, served or exported as one file."""

from mapper.analyzer.export import export_page

__all__ = ["export_page"]
