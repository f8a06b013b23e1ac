"""The stored format, its migrations, and the file that holds it."""
