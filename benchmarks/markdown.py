"""How benchmarks print their figures."""


def verdict(met):
    return "met" if met else "missed"


def header(*names):
    row(*names)
    print("|---" * len(names) + "|")


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
