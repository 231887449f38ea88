"""Runs snapshots on the emulator, as an application would."""

from mapper.runtime.board import Board
from mapper.runtime.generator import Generator
from mapper.runtime.runner import Runner
from mapper.runtime.session import Session

__all__ = ["Board", "Generator", "Runner", "Session"]
