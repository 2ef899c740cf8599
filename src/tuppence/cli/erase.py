"""`tuppence erase`."""

from typing import Annotated

from typer import Option

from tuppence.cli import options as o
from tuppence.cli.terminal import counted, paragraph, say_json
from tuppence.errors import UsageError

_NOUNS = {"reports": "optimiser's report", "refusals": "refusal record"}
_RENAMED = ("calls", "accounts")


def erase(
    attribute: Annotated[
        list[str], Option("--attribute", metavar="K=V", help="Whose data, as in customer=acme.")
    ],
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would go.")] = False,
    db: o.Db = None,
    as_json: o.AsJson = False,
) -> None:
    """Delete all that is stored for one customer. What it cost stays on record, under a random name."""
    from tuppence.store.erasure import erasing
    from tuppence.store.erasure.customer import Customer
    from tuppence.store.store import open_store

    if len(attribute) > 1:
        raise UsageError("give --attribute once. To erase several customers, run the command for each")
    [(name, value)] = o.pairs("--attribute", attribute).items()
    if not value:  # an unset variable; it would match everything that lacks the attribute
        raise UsageError(f"--attribute gives {name} no value. Write it as in {name}=acme")
    with open_store(o.existing(db)) as store:
        if dry_run:
            done = erasing.Erased(erasing.count(store, Customer(name, value)), "", [])
        else:
            done = erasing.erase(store, Customer(name, value))
            store.scrub()  # even if nothing was found, so that an erasure which failed here can be finished
    if as_json:
        alias = done.alias if any(done.counts[kind] for kind in _RENAMED) else None
        rest = {"alias": alias or None, "kept_for_budgets": done.kept_for_budgets, "dry_run": dry_run}
        say_json({**done.counts, **rest})
    elif not any(done.counts.values()):
        paragraph(f"Nothing is stored with {name}={value}. `tuppence costs --by {name}` lists the values.")
    else:
        _describe(name, *done)


def _describe(name: str, counts: dict[str, int], alias: str, kept: list[str]) -> None:
    if gone := [
        counted(number, _NOUNS.get(kind, kind.replace("_", " ")[:-1]))
        for kind, number in counts.items()
        if number and kind not in _RENAMED
    ]:
        paragraph(f"{'Erased' if alias else 'Would erase'} {', '.join(gone)}.")
    if calls := counts["calls"]:
        stays = (
            f"stays on record, as {name}={alias}" if alias else "would stay on record, under a random name"
        )
        paragraph(f"The cost of {counted(calls, 'call')} {stays}.")
    if kept:
        paragraph(
            f"The values of {', '.join(kept)} stay too, since budgets count by them. "
            "If one of them names the customer, erase it as well."
        )
    if alias:
        paragraph("Backups, exported files and whatever a provider keeps are not changed.")
