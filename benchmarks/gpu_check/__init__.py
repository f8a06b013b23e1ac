"""`make gpu-check`. It uses only the standard library, as it runs before anything is installed."""
