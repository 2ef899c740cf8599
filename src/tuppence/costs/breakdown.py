"""What was spent. The commands, the API and the dashboard all read it here, so they cannot disagree."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from tuppence.json_types import JsonObject
from tuppence.money import to_usd
from tuppence.store.database.backend import Connection
from tuppence.store.spending import spend, unsent
from tuppence.store.spending.spend import Line, Selection, Total
from tuppence.store.spending.unsent import UnsentTotal
from tuppence.store.spending.unsettled import Unsettled


@dataclass
class Breakdown:
    by: str
    lines: list[Line]
    unsettled: Unsettled
    unsent: list[UnsentTotal]
    units: list[str]  # what was billed for and has no price
    gaps: list[str]  # why the total is partial

    @classmethod
    def read(cls, db: Connection, selection: Selection, by: str = "step") -> "Breakdown":
        lines = spend.lines(db, selection, by)
        return cls(
            by,
            lines,
            spend.in_flight(db, selection),
            unsent.totals(db, selection),
            spend.unpriced_units(db, selection),
            why_unpriced(db, selection, lines),
        )

    @cached_property
    def whole(self) -> Total:
        return spend.total(self.lines)

    def groups(self, by: str | None = None) -> list[Total]:
        """By what was asked for, or else by step, model or workflow."""
        return spend.grouped(self.lines, by or self.by)

    def to_json(self) -> JsonObject:
        return {
            "total_usd": to_usd(self.whole.cost),
            "held_usd": to_usd(self.unsettled.held),
            "by": self.by,
            **figures(self.whole),
            "unpriced_units": self.units,
            "unsent": [total.to_json() for total in self.unsent],
            "groups": [group_figures(group, self.whole) for group in self.groups()],
        }


def why_unpriced(db: Connection, selected: Selection, lines: list[Line]) -> list[str]:
    """Why some calls have no cost: their model has no price, or there was no usage to put a price on."""
    unpriced = Counter[str]()
    for line in lines:
        unpriced[line.model] += line.costless
    if not any(line.unpriced for line in lines):
        return []
    from tuppence.costs.tariffs import is_listed

    silent = Counter({model: n for model, n in spend.without_usage(db, selected).items() if is_listed(model)})
    causes = []
    if unknown := unpriced - silent:
        causes.append(f"no price is known for {', '.join(sorted(unknown))}")
    if silent:
        calls = f"{silent.total():,} call{'s' * (silent.total() > 1)} to {', '.join(sorted(silent))}"
        causes.append(f"{calls} came with neither token counts nor a cost")
    if models := sorted({line.model for line in lines if line.part_priced}):
        units = ", ".join(spend.unpriced_units(db, selected))
        causes.append(f"no price is known for {units}, in calls to {', '.join(models)}")
    return causes


def figures(total: Total) -> JsonObject:
    return {
        "cost_basis": total.basis,
        "calls": total.calls,
        "input_tokens": total.input_tokens,
        "output_tokens": total.output_tokens,
        "estimated_calls": total.estimated,
        "unpriced_models": sorted(total.unpriced),
    }


def group_figures(group: Total, whole: Total) -> JsonObject:
    return {
        "key": group.key,
        **({} if group.workflow is None else {"workflow_id": group.workflow}),
        "cost_usd": to_usd(group.cost),
        **figures(group),
        "cost_share": group.cost / (whole.cost or 1),
        "cost_share_basis": whole.basis,
        "call_share": group.calls / (whole.calls or 1),
    }
