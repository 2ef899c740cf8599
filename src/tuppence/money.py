"""Money is counted in whole nano-dollars, so that sums are exact."""

from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

NANO = 1_000_000_000
MAX_USD = 1_000_000_000  # in nano-dollars, this still fits a 64-bit column
MAX_CALL_USD = 10_000  # a higher figure for one call is taken for a mistake


def to_nano(usd: float | Decimal) -> int:
    return round(Decimal(str(usd)) * NANO)


def to_usd(nano: int) -> float:
    return nano / NANO


def dollars(nano: int) -> str:
    """An amount for people: cents from a dollar up, and three significant digits below."""
    if nano < 0:
        return f"-{dollars(-nano)}"
    if nano == 0:
        return "$0"
    places = 2 if nano >= NANO else min(9, 12 - len(str(nano)))
    whole, _, fraction = f"{Decimal(nano) / NANO:,.{places}f}".partition(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"


def rounded_up(nano: int) -> int:
    """To an amount that `dollars` shows exactly, for a figure that must not be understated."""
    step: int = 10 ** min(7, max(0, len(str(nano)) - 3))
    return -(-nano // step) * step


def basis_of(estimated: object, unpriced: object) -> str:
    """How far a total can be trusted, given whether any of its calls was estimated, or had no price."""
    return "partial" if unpriced else "estimated" if estimated else "exact"


class Share(NamedTuple):
    """One amount as a fraction of another."""

    value: float
    estimated: bool = False


@dataclass(frozen=True, slots=True)
class Money:
    """An amount with its basis, which every sum, average and share keeps.

    It is no number and has no order, so an unknown cost cannot be printed as $0 or compared by mistake.
    """

    nano: int = 0  # when partial, only the part that is known
    basis: str = "exact"
    rough: bool = False  # it is partial, and the part that is known is estimated, so it is no lower bound

    @classmethod
    def of(cls, nano: int | None, estimated: object = False, unpriced: object = False) -> "Money":
        """None is a cost that is not known."""
        unpriced = unpriced or nano is None
        return cls(nano or 0, basis_of(estimated, unpriced), bool(nano and estimated and unpriced))

    @property
    def partial(self) -> bool:
        return self.basis == "partial"

    @property
    def estimated(self) -> bool:
        return self.basis == "estimated"

    @property
    def unknown(self) -> bool:
        return self.partial and not self.nano

    def __add__(self, other: "Money") -> "Money":
        estimated = self.estimated or self.rough or other.estimated or other.rough
        return Money.of(self.nano + other.nano, estimated, self.partial or other.partial)

    def per(self, count: int) -> "Money | None":
        return Money(self.nano // count, self.basis, self.rough) if count else None

    def share_of(self, whole: "Money") -> Share | None:
        """None if either is partial: what has no price may be most of the bill."""
        if self.partial or whole.partial or not whole.nano:
            return None
        return Share(self.nano / whole.nano, self.estimated or whole.estimated)

    def change_from(self, before: "Money") -> Share | None:
        """Negative when this is less."""
        return Money(self.nano - before.nano, self.basis).share_of(before)

    def __str__(self) -> str:
        if self.rough:
            return f"≈ {dollars(self.nano)} + unpriced"
        if self.partial:
            return f"≥ {dollars(self.nano)}" if self.nano else "no price"
        return f"≈ {dollars(self.nano)}" if self.estimated else dollars(self.nano)
