"""`mapper calibrate`: a device's constants, fitted to times measured on a board."""
