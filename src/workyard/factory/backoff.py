"""How long to hold off after something has gone wrong, and when to stop trying."""

import math
from dataclasses import dataclass

_LONGEST_S = 300.0


@dataclass
class Backoff:
    first_s: float
    streak: int = 0
    failed_at: float = -math.inf
    message: str = ""

    def fail(self, now: float, message: str) -> None:
        self.streak += 1
        self.failed_at, self.message = now, message

    def clear(self) -> None:
        self.streak, self.message = 0, ""

    def allows(self, now: float) -> bool:
        delay_s = min(_LONGEST_S, self.first_s * 2.0 ** min(self.streak - 1, 20))
        return not self.streak or now >= self.failed_at + delay_s
