"""What a compile reports: the summary, details.json with its profile, and the dump."""

from mapper.report.compiled import Compiled
from mapper.report.details.build import build_details
from mapper.report.details.dump import write_dump
from mapper.report.summary import build_coverage, build_summary

__all__ = ["Compiled", "build_coverage", "build_details", "build_summary", "write_dump"]
