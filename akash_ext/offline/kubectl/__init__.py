"""What kubectl prints for people: descriptions, tables and Events."""
