"""What an error or a warning of torch, CUDA, gloo or NCCL says about the cause of a failure."""

import re

#: The first match counts. A cause is a key of `PROBLEMS`, or one of the last four.
_CAUSES = {
    "fabric_manager": r"CUDA error 802",
    "no_interface": r"no (socket |IP )?interface found|neither AF_INET|Unable to find address for",
    "shared_memory": r"shared memory (segment|file)|/dev/shm/|no space left",
    "memory_lock": r"ibv_(reg|create)_\w+ failed($|.*allocate memory)",
    "out_of_memory": r"out of memory|allocate memory|bad_alloc|too many open files",
    "imex": r"MNNVL.* is available but not",
    "workers_fail": r"cannot use NCCL|no kernel image",
    # Status 12 of a work completion is "transport retries exceeded".
    "network": r"completion .*with (error |status=(\w+\()?)12\b|cuda (error|failure).*nvlink",
    "device": r"cuda (error|failure)",
    "usage": r"ncclInvalidUsage",
    # Not "refused", "reset" or "closed", which only say that the partner has gone.
    "socket": r"no route to host|network is unreachable|connection timed out(?!, on dev)",
}


def cause_of(text: str) -> str:
    """The cause that the text shows, or "" if it shows none."""
    found = (cause for cause, words in _CAUSES.items() if re.search(words, text, re.IGNORECASE))
    return next(found, "")
