"""Why a call between two nodes came to nothing."""

from typing import Literal

#: The first five are ordinary, and the rest need an operator.
Decline = Literal[
    "busy",
    "in_session",
    "budget",
    "paused",
    "unreachable",
    "no_devices",
    "bad_token",
    "bad_message",
    "duplicate_name",
    "backend_differs",
    "version_differs",
    "probes_differ",
    "settings_differ",
]
ORDINARY = ("busy", "in_session", "budget", "paused", "unreachable")
