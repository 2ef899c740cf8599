"""The named keys, with what each has spent. Only a command creates or revokes one."""

from collections import Counter

from fastapi import Response

from tuppence.server.dashboard import spending
from tuppence.server.dashboard.pages import Visit
from tuppence.store.clients import keys, refusals
from tuppence.store.spending.spend import Selection, Total


def page(visit: Visit) -> Response:
    (days, since), listed, refused = visit.period(), keys.listed(visit.db), Counter[str]()
    for each in refusals.since(visit.db, since):
        refused[each.key_name] += each.number
    found = spending.grouped(visit, Selection(since), "key") if listed else None
    groups = {group.key: group for group in found.value.groups} if found else {}
    rows = [
        (key._replace(hash=""), found and groups.get(key.name, Total()), refused[key.name])
        for key in sorted(listed, key=lambda key: key.status != "active")
    ]
    return visit.render("keys.html", days=days, rows=rows, found=found)
