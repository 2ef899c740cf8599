"""What every page shares: its request, its templates, and how a fault becomes a page."""

import json
import math
import shlex
import time
from collections.abc import Awaitable, Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote

from fastapi import Request, Response
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from tuppence import events
from tuppence.costs.tariffs import only_prices
from tuppence.errors import TuppenceError, UsageError
from tuppence.server import admission, roles
from tuppence.server.dashboard import charts, downloads, formats
from tuppence.server.dashboard.cached_figures import CachedFigure, SlowFigures
from tuppence.status import ENDED, Status
from tuppence.store import activity
from tuppence.store.activity import Flow
from tuppence.store.database import location
from tuppence.store.database.backend import MEMORY, Connection
from tuppence.store.history.runs import RunNotFound, RunRow
from tuppence.store.spending import spend
from tuppence.store.spending.spend import Selection
from tuppence.store.texts import digest, storable
from tuppence.workflow.definition import Definition

NAVIGATION = {  # each entry's pages, which are tabs under it
    "Overview": {"Overview": "/"},
    "Spend": {"Breakdown": "/spend", "Flows": "/flows", "Budgets": "/budgets"},
    "Savings": {"Advice": "/savings", "Students": "/students", "Evals": "/evals", "Optimise": "/optimize"},
    "Runs": {"Runs": "/runs", "Gateway calls": "/gateway"},
    "Approvals": {"Approvals": "/approvals"},
    "Access": {"Keys": "/keys", "API": "/docs"},
}
PERIODS = (7, 30, 90, 365)  # days
FEEDBACK = 10  # pieces on one page
DAY_S = 86_400
_PERIOD_COOKIE = "tuppence_days"
_SHOWING = "tuppence-showing"  # the header of a page that is updating itself

T = TypeVar("T")

_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(formats.FILTERS, ticks=charts.ticks)
_templates.tests.update(instance=isinstance)
_templates.globals.update(
    Status=Status,
    ENDED=ENDED,
    events=events,
    navigation=NAVIGATION,
    periods=PERIODS,
    url=formats.url,
    may=lambda *_: False,
    asking=0,
    downloading="",
    most_rows=downloads.MAX_ROWS,
    served={},
    reloaders={},
    key=None,
    signed_in=False,
)


class NotFound(UsageError):
    pass


class Paged(NamedTuple):
    items: Sequence[Any]
    first: int
    total: int
    earlier: str | None  # links
    later: str | None


@dataclass
class Visit:
    """One request for a page, inside one read of the store."""

    request: Request
    db: Connection

    @property
    def served(self) -> Mapping[str, Definition]:
        workflows: Mapping[str, Definition] = self.request.app.state.service.workflows
        return workflows

    @property
    def configuration(self) -> Definition | None:
        """The server's `prices`, in the form that repricing takes them."""
        return only_prices(prices) if (prices := self.request.app.state.service.prices) else None

    @cached_property
    def flows(self) -> list[Flow]:
        """Those on record, and those that are served."""
        return sorted({*activity.flows(self.db), *(Flow(name, "run") for name in self.served)})

    @property
    def showing(self) -> list[list[str]]:
        """The `data-open` keys of the cards on the screen, each in its parts. Draw these even if decided."""
        keys = self.request.headers.get(_SHOWING, "").split(",")[:100]
        return [[storable(unquote(part), 1000) for part in key.split("/")] for key in keys if key]

    def serves(self, run: RunRow) -> bool:
        """Whether the API would act on this run. Another file may have a served workflow's id."""
        try:
            return run.workflow in self.served and bool(admission.served_run(self.db, run.id, self.served))
        except admission.Refused:
            return False

    def may(self, path: str, method: str = "POST") -> bool:
        key = self.request.scope["key"]
        return not key or roles.may(key.role, method, path)

    def command(self, *words: str) -> str:
        """A command to paste, which names this server's database unless that is the usual one."""
        db = self.request.app.state.service.store.location
        if db != location.usual():
            words += ("--db", location.without_secrets(db) if "://" in db else db)
        return shlex.join(("tuppence", *words))

    @property
    def id(self) -> str:
        return storable(self.request.path_params["id"], 1000)

    def text(self, name: str) -> str:
        return storable(self.request.query_params.get(name, ""), 4000)

    def choice(self, name: str, choices: Collection[str], default: str = "") -> str:
        if (value := self.text(name)) and value not in choices:
            raise UsageError(f"`{name}` is one of {', '.join(choices)}, not '{value[:40]}'")
        return value or default

    def number(self, name: str) -> float | None:
        if not (text := self.text(name)):
            return None
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not 0 <= value < 1e15:
            raise UsageError(f"`{name}` is a number from 0 up, not '{text[:40]}'")
        return value

    def period(self) -> tuple[int, float]:
        """A number of UTC days that end with today, and the moment that they start. The choice is kept."""
        choices, kept = [str(days) for days in PERIODS], self.request.cookies.get(_PERIOD_COOKIE, "")
        days = int(self.choice("days", choices, kept if kept in choices else "30"))
        return days, (time.time() // DAY_S - days + 1) * DAY_S

    def link(self, /, **changes: object) -> str:
        """This page with some of its query changed. None takes a value out."""
        return formats.url("", **{**self.request.query_params, **changes}) or "?"

    def paged(self, name: str, items: Sequence[object], size: int, at: int = 0) -> Paged:
        """One page of a list. The query parameter `name` gives its first index, or else it has item `at`."""
        if self.downloading == name:
            return Paged(items[: downloads.MAX_ROWS], 0, len(items), None, None)
        asked = self.number(name)
        first = min(at // size * size if asked is None else int(asked), max(0, len(items) - 1) // size * size)
        earlier = self.link(**{name: max(0, first - size)}) if first else None
        later = self.link(**{name: first + size}) if first + size < len(items) else None
        return Paged(items[first : first + size], first, len(items), earlier, later)

    @property
    def downloading(self) -> str:
        """The name of the table that is wanted as CSV, in place of the page."""
        return self.text("csv")

    def rows(self, shown: int) -> int:
        """How many rows to read for a table."""
        return downloads.MAX_ROWS if self.downloading else shown

    def slowly(
        self, name: Hashable, stamp: Hashable, work: Callable[[Connection], T]
    ) -> CachedFigure[T] | None:
        """For work that may take over a second. Only a download waits for it."""
        figures: SlowFigures = self.request.app.state.slow_figures
        store = self.request.app.state.service.store
        if store.location == MEMORY:  # no other thread can read it meanwhile
            return CachedFigure(work(self.db), time.time(), 0, stamp)
        return figures.get(name, stamp, lambda: store.read_sync(work), bool(self.downloading))

    def from_every_call(
        self, name: Hashable, only: Selection, work: Callable[[Connection], T]
    ) -> CachedFigure[T] | None:
        return self.slowly((name, only), spend.stamp(self.db, only.since), work)

    def render(self, template: str, status_code: int = 200, /, **values: object) -> Response:
        scope, asking = self.request.scope, activity.open_requests(self.db)
        shared = {"link": self.link, "may": self.may, "command": self.command, "serves": self.serves}
        caller = {"key": scope["key"], "signed_in": "signed_in" in scope}
        values["downloading"] = self.downloading
        values["reloaders"] = self.request.app.state.service.reloaders
        response = render(
            template, status_code, asking=asking, served=self.served, **shared, **caller, **values
        )
        if self.downloading and status_code == 200:
            if (table := downloads.as_csv(bytes(response.body).decode(), self.downloading)) is None:
                raise NotFound(f"this page has no table '{self.downloading[:80]}' with rows in it")
            return _file(*table, "text/csv")
        if "days" in values and self.text("days") and _SHOWING not in self.request.headers:
            response.set_cookie(_PERIOD_COOKIE, str(values["days"]), httponly=True, samesite="lax")
        return response


View = Callable[[Visit], Response]


def endpoint(view: View) -> Callable[[Request], Awaitable[Response]]:
    def visited(visit: Visit) -> Response:
        try:
            return view(visit)
        except RunNotFound as error:
            return visit.render(
                "problem.html", 404, heading="Not found. It may have been pruned", message=str(error)
            )
        except NotFound as error:
            return visit.render("problem.html", 404, heading="Not found", message=str(error))
        except UsageError as error:
            return visit.render("problem.html", 400, heading="Check the address", message=str(error))

    async def answer(request: Request) -> Response:
        try:
            response: Response = await request.app.state.service.store.read(
                lambda db: visited(Visit(request, db))
            )
        except TuppenceError as error:
            problem = {"heading": "The database cannot be read", "message": str(error)}
            return render("problem.html", 503, **problem)
        return response

    return answer


def missing(visit: Visit) -> Response:
    raise NotFound(f"there is no page at {visit.request.scope['path'][:80]}")


def attachment(visit: Visit, name: str, document: object, also: Iterable[object] = ()) -> Response:
    """The one text that the link names by its hash, or else the whole document as JSON."""
    if wanted := visit.text("text"):
        text = next((text for text in _texts_in([document, *also]) if digest(text) == wanted), None)
        if text is not None:
            return _file(f"{name}.txt", text, "text/plain")
    return _file(f"{name}.json", json.dumps(document, ensure_ascii=False, indent=2), "application/json")


def _texts_in(values: list[object]) -> Iterator[str]:
    for value in values:
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value


def _file(name: str, content: str, kind: str) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(content.encode(errors="backslashreplace"), headers=headers, media_type=kind)


def render(template: str, status_code: int, /, **values: object) -> Response:
    page = _templates.get_template(template).render(values)
    # A model's text may hold half of a surrogate pair.
    return HTMLResponse(page.encode(errors="replace"), status_code, {"Cache-Control": "no-store"})
