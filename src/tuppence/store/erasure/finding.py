"""Finding a customer's rows. No index leads to them, so this reads whole tables, and holds up no write."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tuppence.events import RunCreated
from tuppence.providers.request_hashes import SHORT
from tuppence.store.database.backend import Connection
from tuppence.store.database.bulk import select_in
from tuppence.store.erasure.customer import Customer, SentInputs
from tuppence.store.history import events
from tuppence.store.quality import export_records
from tuppence.store.spending import budgets
from tuppence.store.spending.accounts import AccountKind
from tuppence.store.spending.ledger import CallRow
from tuppence.store.spending.spend import KIND
from tuppence.store.texts import unpack
from tuppence.workflow.budgets import Budget

LEDGERS = ("calls", "unsent_calls")

_PAGE = 2000


class LedgerRow(NamedTuple):
    table: str
    id: str
    run_id: str
    in_a_run: bool
    attributes: str


@dataclass
class CustomerData:
    """All that the store has of one customer. Each list has ids."""

    runs: list[str] = field(default_factory=list)  # each comes before those that it was found by
    own_runs: int = 0  # the last so many have the attribute
    traces: list[str] = field(default_factory=list)
    conversations: list[tuple[str, str]] = field(default_factory=list)
    answers: list[str] = field(default_factory=list)
    students: list[str] = field(default_factory=list)
    eval_rows: list[tuple[str, int]] = field(default_factory=list)
    reports: list[str] = field(default_factory=list)
    messages: list[str] = field(default_factory=list)
    refusals: list[tuple[str, ...]] = field(default_factory=list)
    accounts: list[str] = field(default_factory=list)
    calls: list[LedgerRow] = field(default_factory=list)
    in_flight: int = 0  # calls

    def counts(self) -> dict[str, int]:
        return {
            "runs": len(self.runs),
            "traces": len(self.traces),
            "conversations": len(self.conversations),
            "cached_answers": len(self.answers),
            "students": len(self.students),
            "eval_rows": len(self.eval_rows),
            "reports": len(self.reports),
            "webhook_messages": len(self.messages),
            "refusals": len(self.refusals),
            "accounts": len(self.accounts),
            "calls": len(self.calls),
        }


def rows_of(db: Connection, table: str, keys: str, columns: str) -> Iterator[Any]:
    """Each row's keys and columns, a page at a time."""
    size, select = keys.count(",") + 1, f"SELECT {keys}, {columns} FROM {table}"
    page = db.execute(f"{select} ORDER BY {keys} LIMIT {_PAGE}").fetchall()
    following = f"{select} WHERE ({keys}) > ({', '.join('?' * size)}) ORDER BY {keys} LIMIT {_PAGE}"
    while page:
        yield from page
        page = db.execute(following, page[-1][:size]).fetchall() if len(page) == _PAGE else []


class Search:
    def __init__(self, db: Connection, customer: Customer) -> None:
        self._db, self._customer = db, customer
        self._found, self._inputs = CustomerData(), SentInputs()
        self._runs: dict[str, None] = {}  # in the order of finding
        self._traces = set[str]()
        self._last_call: dict[str, float] = {}  # by the id of a run, which may have been pruned
        self._since: dict[str, float] = {}  # by workflow or app, when it first had anything of theirs
        self._steps = set[tuple[str, str]]()

    def run(self) -> CustomerData:
        found = self._found
        self._in_the_ledger()
        self._own_runs()
        found.own_runs = len(self._runs)
        self._own_traces()
        self._conversations()
        self._copies()
        found.runs, found.traces = [*reversed(self._runs)], sorted(self._traces)
        self._what_was_learnt()
        self._in_budgets()
        return found

    def _note(self, workflow: str, at: float) -> None:
        self._since[workflow] = min(at, self._since.get(workflow, at))

    def _in_the_ledger(self) -> None:
        for table in LEDGERS:
            columns = f"run_id, {KIND}, attributes, workflow, step, started_at"
            for id, run_id, kind, attributes, workflow, step, at in rows_of(self._db, table, "id", columns):
                if self._customer.has(attributes):
                    self._found.calls.append(LedgerRow(table, id, run_id, kind == "run", attributes))
                    self._steps.add((workflow, step))
                    self._note(workflow, at)
                    if kind == "run":
                        self._last_call[run_id] = max(at, self._last_call.get(run_id, at))
                    else:
                        self._traces.add(run_id)
        self._traces = {
            id for (id,) in select_in(self._db, "SELECT id FROM traces WHERE id IN", [*self._traces])
        }

    def _own_runs(self) -> None:
        """A run that is younger than their calls under its id has only taken the id of a pruned one."""
        db, customer = self._db, self._customer
        labelled = {
            hash
            for hash, body in rows_of(db, "definitions", "hash", "body")
            if customer.is_named_in(json.loads(body).get("metadata"))
        }
        columns = "workflow, created_at, attributes, definition"
        for id, workflow, at, attributes, definition in rows_of(db, "runs", "id", columns):
            whose = customer.value_in(attributes) or (customer.value if definition in labelled else "")
            if whose == customer.value or self._last_call.get(id, 0) >= at:
                self._runs[id] = None
                self._note(workflow, at)
                self._inputs.add(self._created(id).input)

    def _own_traces(self) -> None:
        db = self._db
        for _, _, trace, labels in rows_of(db, "spans", "trace, id", "trace_id, labels"):
            if self._customer.has(labels):
                self._traces.add(trace)
        captured = "SELECT content FROM spans WHERE trace = ? AND content IS NOT NULL"
        query = "SELECT number, app, started_at FROM traces WHERE id IN"
        for number, app, at in select_in(db, query, [*self._traces]):
            self._note(app, at)
            for (content,) in db.execute(captured, (number,)).fetchall():
                for input in export_records.inputs_in(unpack(db, content)):
                    self._inputs.add(input)

    def _conversations(self) -> None:
        """Each goes whole, since later turns quote the earlier. A pruned turn has its time after its id."""
        keys, theirs = "workflow, conversation, number", set[tuple[str, str]]()
        for workflow, conversation, _, run_id, at in rows_of(self._db, "turns", keys, "run_id, at"):
            if run_id in self._runs or self._last_call.get(run_id.partition(" ")[0], 0) >= at:
                theirs.add((workflow, conversation))
        self._found.conversations = sorted(theirs)
        query = "SELECT id FROM turns t JOIN runs ON id = run_id WHERE t.workflow = ? AND t.conversation = ?"
        for one in theirs:
            self._runs |= dict.fromkeys(id for (id,) in self._db.execute(query, one).fetchall())

    def _copies(self) -> None:
        """Reruns, replays, rows of batches and judges' runs that name no customer, and have theirs."""
        customer, inputs, waiting = self._customer, self._inputs, [*self._runs, *self._last_call]
        followers, studies = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
        study_of: dict[str, str] = {}
        for id, attributes, pool in rows_of(self._db, "runs", "id", "attributes, pool"):
            if id in self._runs or customer.value_in(attributes):
                continue
            created = self._created(id)
            for earlier in filter(None, (created.rerun_of, *created.replies_of)):
                followers[earlier].append(id)
            if (pool or "").startswith("optimize-"):  # any row may be an example in the others' prompts
                studies[pool].append(id)
                study_of[id] = pool
            input = created.input
            if pool and (
                customer.is_named_in(input)
                or inputs.has(input)
                or (created.replay and inputs.is_quoted_in(input))
            ):
                self._runs[id] = None
                waiting.append(id)
        for id in waiting:
            for other in (*followers.pop(id, ()), *studies.pop(study_of.get(id, ""), ())):
                if other not in self._runs:
                    self._runs[other] = None
                    waiting.append(other)

    def _what_was_learnt(self) -> None:
        db, found = self._db, self._found
        for table in LEDGERS:
            query = f"SELECT DISTINCT workflow, step FROM {table} WHERE run_id IN"
            self._steps.update((workflow, step) for workflow, step in select_in(db, query, found.runs))
        # An example does not say whose it is, and a classifier cannot unlearn one.
        for id, workflow, step, used_at in rows_of(db, "students", "id", "workflow, step, used_at"):
            if (workflow, step) in self._steps and used_at >= self._since.get(workflow, 0):
                found.students.append(id)
        for id, workflow, at in rows_of(db, "reports", "id", "workflow, created_at"):
            if at >= self._since.get(workflow, at + 1):
                found.reports.append(id)
        for eval, number, result in rows_of(db, "eval_rows", "eval, number", "result"):
            row = json.loads(result)
            input = row["input"]
            if row["run_id"] in self._runs or self._inputs.has(input) or self._customer.is_named_in(input):
                found.eval_rows.append((eval, number))
        self._cached_answers()

    def _cached_answers(self) -> None:
        """The ledger has the start of an answer's key. One that it lacks goes if it could be theirs."""
        db, ids = self._db, {call.id for call in self._found.calls}
        workflows = {*self._since, *(workflow for workflow, _ in self._steps)}
        answers = defaultdict[str, list[tuple[str, str]]](list)
        for key, workflow in rows_of(db, "cached_answers", "key", "workflow"):
            answers[key[:SHORT]].append((key, workflow))
        theirs, others = set[str](), set[str]()
        calls = rows_of(db, "calls", "id", "run_id, request_hash") if answers and workflows else ()
        for id, run_id, hash in calls:
            if hash in answers:
                (theirs if id in ids or run_id in self._runs else others).add(hash)
        self._found.answers = [
            key
            for hash, some in answers.items()
            for key, workflow in some
            if hash in theirs or (hash not in others and {workflow, workflow.partition(":")[2]} & workflows)
        ]

    def _in_budgets(self) -> None:
        db, found, customer = self._db, self._found, self._customer
        own = Budget.model_construct(limit=0, per="total", each=customer.attribute)
        name_ends = budgets.account_of(own, customer.value).name.removeprefix(own.id)
        by_others = {use.budget.id for use in budgets.registered(db) if use.budget.each != own.each}

        def is_theirs(name: str) -> bool:
            fits = name.startswith(f"{AccountKind.BUDGET} ") and name.endswith(name_ends)
            return fits and name.removesuffix(name_ends).rpartition(" ")[2] not in by_others

        found.accounts = [name for name, _ in rows_of(db, "accounts", "name", "spent") if is_theirs(name)]
        quoted = re.compile(rf"(?<![\w.$-]){re.escape(customer.value)}(?![\w-])")
        for *key, name, message in rows_of(db, "refusals", "day, app, key_name, cause, account", "message"):
            if is_theirs(name) or (not name and quoted.search(message)):
                found.refusals.append((*key, name))
        for id, body in db.execute("SELECT id, body FROM notifications WHERE body IS NOT NULL").fetchall():
            told = json.loads(body)
            if told["data"].get("run_id") in self._runs or is_theirs(told.get("account", "")):
                found.messages.append(id)
        held = db.execute("SELECT worst_case FROM holds").fetchall()
        found.in_flight = sum(customer.has(CallRow(*json.loads(call)).attributes) for (call,) in held)

    def _created(self, run_id: str) -> RunCreated:
        return events.created(self._db, run_id) or RunCreated(None, {}, {})
