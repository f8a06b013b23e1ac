"""Discovery, the choice of partner, and the wire format."""
