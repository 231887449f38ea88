"""From a Plan to a program."""
