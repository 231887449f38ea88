"""The quick model of time and memory that steers every strategy."""
