"""What the records must satisfy beyond the types of their fields."""
