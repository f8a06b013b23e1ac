"""The fleet's status, put together from many nodes' own."""
