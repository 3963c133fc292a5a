"""What a comparison measures."""

import os
from dataclasses import dataclass

SOURCES = {"": "mpibench.c", "--app": "appbench.c", "--waits": "waits.c", "--files": "filebench.c"}
# On TCP the peers abort in some one-sided cases.
TCP_PREFIXES = ["p2p/", "type/", "coll/", "msg/", "all/", "started/", "late/", "busy/"]


@dataclass(frozen=True)
class Run:
    # The option that chooses the benchmark: a key of SOURCES.
    benchmark: str = ""
    scale: float = 1
    ranks: int = 2
    tcp: bool = False

    def source(self) -> str:
        return SOURCES[self.benchmark]

    def default_prefixes(self) -> list[str]:
        return TCP_PREFIXES if self.tcp and self.benchmark != "--files" else []

    def is_oversubscribed(self) -> bool:
        return self.ranks > len(os.sched_getaffinity(0))

    def __str__(self) -> str:
        """The command in one fixed spelling, by which a page names this run."""
        words = [
            "compare",
            self.benchmark,
            f"--scale {self.scale:g}" if self.scale != 1 else "",
            f"-n {self.ranks}" if self.ranks != 2 else "",
            "--tcp" if self.tcp else "",
        ]
        return " ".join(filter(None, words))
