"""Discovery, the choice of partner, and the channel format."""
