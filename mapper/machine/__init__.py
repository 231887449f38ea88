"""The three judges: checker, emulator and simulator."""
