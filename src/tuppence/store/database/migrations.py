"""The schema. A released migration never changes: add the next one to the end of the list."""

import re
from collections.abc import Mapping

from tuppence.errors import StoreError
from tuppence.store.database import contents, owners
from tuppence.store.database.backend import Backend, Connection

# Times are seconds since 1970, days are UTC dates, and money is nano-dollars.
_RUNS = """
CREATE TABLE schema_version (version INTEGER NOT NULL);
INSERT INTO schema_version VALUES (0);

CREATE TABLE definitions (hash TEXT PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE runs (
    id TEXT PRIMARY KEY, workflow TEXT NOT NULL, definition TEXT NOT NULL, status TEXT NOT NULL,
    created_at {float} NOT NULL, input_preview TEXT NOT NULL, attributes TEXT NOT NULL,
    budget BIGINT, pool TEXT, conversation TEXT, placement TEXT,
    duration {float} NOT NULL DEFAULT 0, cost BIGINT NOT NULL DEFAULT 0,
    estimated INTEGER NOT NULL DEFAULT 0, unpriced INTEGER NOT NULL DEFAULT 0, error TEXT,
    owner TEXT, epoch INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX runs_by_time ON runs (created_at);
CREATE INDEX runs_by_workflow ON runs (workflow, created_at);
CREATE TABLE owners (id TEXT PRIMARY KEY, lease_until {float} NOT NULL);
CREATE TABLE inbox (
    run_id TEXT NOT NULL, subject TEXT NOT NULL, data TEXT NOT NULL, PRIMARY KEY (run_id, subject)
);

CREATE TABLE events (
    run_id TEXT NOT NULL, seq INTEGER NOT NULL, at {float} NOT NULL, type TEXT NOT NULL, path TEXT NOT NULL,
    data TEXT NOT NULL, PRIMARY KEY (run_id, seq)
);
CREATE TABLE chunks (hash TEXT PRIMARY KEY, data {bytes} NOT NULL);
CREATE TABLE chunk_uses (run_id TEXT NOT NULL, hash TEXT NOT NULL, PRIMARY KEY (run_id, hash));
CREATE INDEX chunk_uses_by_hash ON chunk_uses (hash);

CREATE TABLE calls (
    id TEXT PRIMARY KEY, run_id TEXT NOT NULL, workflow TEXT NOT NULL, step TEXT NOT NULL, path TEXT NOT NULL,
    model TEXT NOT NULL, started_at {float} NOT NULL, attributes TEXT NOT NULL, cost BIGINT,
    input_tokens BIGINT NOT NULL, output_tokens BIGINT NOT NULL, cached_tokens BIGINT NOT NULL,
    cache_write_tokens BIGINT NOT NULL, reasoning_tokens BIGINT NOT NULL,
    reply_model TEXT, duration {float} NOT NULL, estimated INTEGER NOT NULL, overhead INTEGER NOT NULL,
    day TEXT NOT NULL
);
CREATE INDEX calls_by_run ON calls (run_id);
CREATE INDEX calls_by_time ON calls (started_at);
CREATE TABLE spend (
    day TEXT NOT NULL, workflow TEXT NOT NULL, step TEXT NOT NULL, model TEXT NOT NULL,
    overhead INTEGER NOT NULL,
    calls BIGINT NOT NULL, cost BIGINT NOT NULL, estimated BIGINT NOT NULL, unpriced BIGINT NOT NULL,
    input_tokens BIGINT NOT NULL, output_tokens BIGINT NOT NULL, cached_tokens BIGINT NOT NULL,
    cache_write_tokens BIGINT NOT NULL, reasoning_tokens BIGINT NOT NULL,
    PRIMARY KEY (day, workflow, step, model, overhead)
);
CREATE TABLE accounts (name TEXT PRIMARY KEY, cap BIGINT, spent BIGINT NOT NULL, held BIGINT NOT NULL);
CREATE TABLE holds (
    id TEXT PRIMARY KEY, run_id TEXT NOT NULL, accounts TEXT NOT NULL, worst_case TEXT NOT NULL
);
CREATE INDEX holds_by_run ON holds (run_id);

CREATE TABLE turns (
    workflow TEXT NOT NULL, conversation TEXT NOT NULL, number INTEGER NOT NULL, run_id TEXT NOT NULL,
    at {float} NOT NULL, exchange TEXT, kept TEXT, PRIMARY KEY (workflow, conversation, number)
);
CREATE INDEX turns_by_run ON turns (run_id)
"""

_TRACES = """
CREATE TABLE traces (
    id TEXT PRIMARY KEY, app TEXT NOT NULL, name TEXT NOT NULL, session TEXT,
    started_at {float} NOT NULL, ended_at {float} NOT NULL, spans BIGINT NOT NULL, errors BIGINT NOT NULL,
    calls BIGINT NOT NULL, cost BIGINT NOT NULL, estimated BIGINT NOT NULL, unpriced BIGINT NOT NULL,
    input_tokens BIGINT NOT NULL, output_tokens BIGINT NOT NULL, head TEXT NOT NULL, number BIGINT NOT NULL
);
CREATE INDEX traces_by_time ON traces (started_at, id);
CREATE INDEX traces_by_app ON traces (app, started_at, id);
CREATE INDEX traces_by_session ON traces (session, started_at, id) WHERE session IS NOT NULL;
CREATE TABLE trace_days (
    app TEXT NOT NULL, day TEXT NOT NULL, traces BIGINT NOT NULL, failed BIGINT NOT NULL,
    duration_ms BIGINT NOT NULL, PRIMARY KEY (app, day)
);

CREATE TABLE spans (
    trace_id TEXT NOT NULL, id TEXT NOT NULL, parent TEXT, app TEXT NOT NULL, name TEXT NOT NULL,
    started_at {float} NOT NULL, ended_at {float} NOT NULL, error TEXT, generic INTEGER NOT NULL,
    response TEXT, report TEXT, above TEXT, labels TEXT NOT NULL, below INTEGER NOT NULL,
    step TEXT NOT NULL, doubt {float} NOT NULL, attributes TEXT NOT NULL, content TEXT,
    trace BIGINT NOT NULL, PRIMARY KEY (trace, id)
);
CREATE INDEX spans_by_parent ON spans (trace, parent) WHERE parent IS NOT NULL;
CREATE INDEX spans_by_response ON spans (trace, response, below, doubt, id) WHERE response IS NOT NULL;
CREATE INDEX spans_with_content ON spans (app, step, started_at) WHERE content IS NOT NULL;
CREATE TABLE span_days (
    app TEXT NOT NULL, day TEXT NOT NULL, step TEXT NOT NULL, above TEXT NOT NULL,
    spans BIGINT NOT NULL, errors BIGINT NOT NULL, duration_ms BIGINT NOT NULL,
    PRIMARY KEY (app, day, step, above)
)
"""

_BATCHES = """
CREATE TABLE batches (id TEXT PRIMARY KEY, owner TEXT, version TEXT, content TEXT);
CREATE TABLE batch_files (
    workflow TEXT NOT NULL, path TEXT NOT NULL, content TEXT NOT NULL, batch TEXT NOT NULL,
    at {float} NOT NULL, PRIMARY KEY (workflow, path)
);
CREATE TABLE batch_rows (
    batch TEXT NOT NULL, number BIGINT NOT NULL, fingerprint TEXT NOT NULL, run_id TEXT,
    PRIMARY KEY (batch, number)
)
"""

# Each of these indexes has only the few rows that the dashboard looks for, so most writes do not touch it.
_DASHBOARD = """
CREATE INDEX runs_not_completed ON runs (status, created_at) WHERE status <> 'completed';
CREATE INDEX traces_failed ON traces (started_at, id) WHERE errors > 0;
CREATE INDEX events_of_approval ON events (run_id, type)
    WHERE type IN ('approval_requested', 'approval_decided');
CREATE INDEX calls_unusual ON calls (started_at)
    WHERE (input_tokens > 30000 OR input_tokens + output_tokens = 0)
"""

_CLUSTER = """
CREATE INDEX runs_placed ON runs (created_at)
    WHERE placement IS NOT NULL AND status IN ('pending', 'running', 'interrupted');
CREATE TABLE permits (id TEXT PRIMARY KEY, model TEXT NOT NULL);
CREATE TABLE rates (
    model TEXT NOT NULL, second BIGINT NOT NULL, requests BIGINT NOT NULL, tokens BIGINT NOT NULL,
    PRIMARY KEY (model, second)
);
CREATE TABLE pauses (model TEXT PRIMARY KEY, until {float} NOT NULL);
CREATE TABLE commits (writer TEXT PRIMARY KEY, number BIGINT NOT NULL, at {float} NOT NULL);
CREATE TABLE copies (content TEXT NOT NULL, at {float} NOT NULL)
"""

_REPORTS = """
CREATE TABLE reports (
    id TEXT PRIMARY KEY, workflow TEXT NOT NULL, created_at {float} NOT NULL, body TEXT NOT NULL
)
"""

_HOLD_OWNERS = """
ALTER TABLE holds ADD COLUMN owner TEXT;
UPDATE holds SET owner = (SELECT owner FROM runs WHERE runs.id = holds.run_id)
"""

_UNITS = """
ALTER TABLE calls ADD COLUMN unpriced_units TEXT;
ALTER TABLE calls ADD COLUMN extra_cost BIGINT NOT NULL DEFAULT 0;
ALTER TABLE spend ADD COLUMN part_priced BIGINT NOT NULL DEFAULT 0;
ALTER TABLE spend ADD COLUMN extra_cost BIGINT NOT NULL DEFAULT 0;
CREATE INDEX calls_part_priced ON calls (started_at) WHERE unpriced_units IS NOT NULL;
CREATE INDEX spans_in_background ON spans (response) WHERE substr(response, 1, 11) = 'background '
"""

_UNSENT = """
CREATE TABLE unsent_calls (
    id TEXT PRIMARY KEY, run_id TEXT NOT NULL, workflow TEXT NOT NULL, step TEXT NOT NULL, path TEXT NOT NULL,
    model TEXT NOT NULL, started_at {float} NOT NULL, attributes TEXT NOT NULL, answered_by TEXT NOT NULL,
    saved BIGINT, estimated INTEGER NOT NULL
);
CREATE INDEX unsent_calls_by_time ON unsent_calls (started_at)
"""

_KEYS = """
CREATE TABLE api_keys (
    name TEXT PRIMARY KEY, role TEXT NOT NULL, hash TEXT NOT NULL, created_at {float} NOT NULL,
    expires_at {float}, revoked_at {float}, revision BIGINT NOT NULL
);
ALTER TABLE runs ADD COLUMN key_name TEXT
"""

_BUDGETS = """
CREATE TABLE budgets (
    id TEXT NOT NULL, workflow TEXT NOT NULL, file TEXT NOT NULL, entry TEXT NOT NULL,
    used_at {float} NOT NULL, PRIMARY KEY (id, workflow)
)
"""

_STORED_IDS = """
CREATE TABLE stored_ids (
    hash TEXT NOT NULL, key_name TEXT NOT NULL, expires_at {float}, model TEXT, input_tokens BIGINT,
    output_tokens BIGINT, PRIMARY KEY (hash, key_name)
)
"""

_REQUEST_HASHES = "ALTER TABLE calls ADD COLUMN request_hash TEXT"
_PREFIXES = """
ALTER TABLE calls ADD COLUMN prefix_hash TEXT;
ALTER TABLE calls ADD COLUMN prefix_tokens BIGINT NOT NULL DEFAULT 0;
ALTER TABLE calls ADD COLUMN continued_tokens BIGINT NOT NULL DEFAULT 0
"""

_TIERS = """
ALTER TABLE calls ADD COLUMN tier TEXT;
CREATE TABLE waits (
    kind TEXT NOT NULL, subject TEXT NOT NULL, due {float} NOT NULL, owner TEXT, PRIMARY KEY (kind, subject)
);
CREATE TABLE jobs (
    id TEXT PRIMARY KEY, gathers TEXT NOT NULL, workflow TEXT NOT NULL, pool TEXT, model TEXT NOT NULL,
    settings TEXT NOT NULL, route TEXT NOT NULL, betas TEXT NOT NULL, created_at {float} NOT NULL,
    changed_at {float} NOT NULL, state TEXT NOT NULL, calls BIGINT NOT NULL, bytes BIGINT NOT NULL,
    file TEXT NOT NULL, remote_id TEXT, answered BIGINT NOT NULL, doubted_at {float}, cancelled_as TEXT,
    error TEXT
);
CREATE TABLE job_calls (
    id TEXT PRIMARY KEY, job TEXT NOT NULL, run_id TEXT NOT NULL, path TEXT NOT NULL, ticket TEXT NOT NULL,
    line TEXT NOT NULL
);
CREATE INDEX job_calls_by_job ON job_calls (job, id);
CREATE INDEX job_calls_by_run ON job_calls (run_id)
"""

_FEEDBACK = """
CREATE TABLE feedback (
    run_id TEXT NOT NULL, call_id TEXT NOT NULL, number INTEGER NOT NULL, score {float}, output TEXT,
    comment TEXT NOT NULL, given_by TEXT, via TEXT NOT NULL, given_at {float} NOT NULL, step TEXT,
    PRIMARY KEY (run_id, call_id, number)
);
ALTER TABLE spans ADD COLUMN call_id TEXT;
ALTER TABLE spans ADD COLUMN key_name TEXT;
CREATE INDEX spans_by_call ON spans (call_id) WHERE call_id IS NOT NULL
"""

_CACHE = """
CREATE TABLE cached_answers (
    key TEXT PRIMARY KEY, workflow TEXT NOT NULL, asked_at {float} NOT NULL, answered_at {float} NOT NULL,
    expires_at {float} NOT NULL, used_at {float} NOT NULL, bytes BIGINT NOT NULL, answer {bytes} NOT NULL
);
CREATE INDEX cached_answers_by_expiry ON cached_answers (expires_at);
CREATE INDEX cached_answers_by_use ON cached_answers (used_at);
CREATE TABLE cache_size (id INTEGER PRIMARY KEY, bytes BIGINT NOT NULL);
CREATE TABLE cache_claims (
    id TEXT PRIMARY KEY, key TEXT NOT NULL, owner TEXT NOT NULL, asked_at {float} NOT NULL, tier TEXT
);
CREATE INDEX cache_claims_by_key ON cache_claims (key);
CREATE INDEX unsent_calls_by_run ON unsent_calls (run_id);
ALTER TABLE batches ADD COLUMN fresh_since {float};
ALTER TABLE job_calls ADD COLUMN cache_key TEXT;
ALTER TABLE job_calls ADD COLUMN cache_seconds {float} NOT NULL DEFAULT 0;
ALTER TABLE job_calls ADD COLUMN added_at {float};
ALTER TABLE job_calls ADD COLUMN duplicate_of TEXT;
CREATE INDEX job_calls_by_key ON job_calls (cache_key) WHERE cache_key IS NOT NULL;
CREATE INDEX job_calls_by_original ON job_calls (duplicate_of) WHERE duplicate_of IS NOT NULL
"""

_STUDENTS = """
CREATE TABLE students (
    id TEXT PRIMARY KEY, workflow TEXT NOT NULL, step TEXT NOT NULL, teacher TEXT NOT NULL,
    created_at {float} NOT NULL, used_at {float} NOT NULL, calls BIGINT NOT NULL, version BIGINT NOT NULL,
    busy_until {float} NOT NULL, tally TEXT NOT NULL
);
CREATE TABLE student_examples (
    student TEXT NOT NULL, input TEXT NOT NULL, number BIGINT NOT NULL, label TEXT NOT NULL,
    hard INTEGER NOT NULL, vector {bytes} NOT NULL, words {bytes} NOT NULL, phrases {bytes} NOT NULL,
    PRIMARY KEY (student, input)
);
CREATE TABLE student_classifiers (
    student TEXT PRIMARY KEY, epoch BIGINT NOT NULL, templates TEXT NOT NULL, data {bytes}
)
"""

_EVALS = """
CREATE TABLE evals (
    id TEXT PRIMARY KEY, workflow TEXT NOT NULL, identity TEXT NOT NULL, started_at {float} NOT NULL,
    finished_at {float}, scoring TEXT, passed INTEGER, score {float}, summary TEXT
);
CREATE INDEX evals_by_workflow ON evals (workflow, finished_at);
CREATE TABLE eval_rows (
    eval TEXT NOT NULL, number BIGINT NOT NULL, result TEXT NOT NULL, PRIMARY KEY (eval, number)
)
"""

_FILES = """
CREATE TABLE files (
    hash TEXT PRIMARY KEY, media_type TEXT NOT NULL, size BIGINT NOT NULL, width INTEGER NOT NULL,
    height INTEGER NOT NULL, pages INTEGER NOT NULL, scanned_pages INTEGER NOT NULL,
    text_size BIGINT NOT NULL, page_text_size BIGINT NOT NULL
);
CREATE TABLE file_pieces (
    hash TEXT NOT NULL, number INTEGER NOT NULL, data {bytes} NOT NULL, PRIMARY KEY (hash, number)
);
CREATE TABLE file_uses (
    used_by TEXT NOT NULL, hash TEXT NOT NULL, at {float} NOT NULL, PRIMARY KEY (used_by, hash)
);
CREATE INDEX file_uses_by_hash ON file_uses (hash)
"""

_NOTIFICATIONS = """
CREATE TABLE notifications (
    id TEXT PRIMARY KEY, workflow TEXT NOT NULL, run_id TEXT NOT NULL, url_env TEXT NOT NULL, secret_env TEXT,
    route TEXT NOT NULL, created_at {float} NOT NULL, attempts INTEGER NOT NULL, body TEXT
);
CREATE INDEX notifications_by_run ON notifications (run_id);
ALTER TABLE holds ADD COLUMN watch TEXT
"""

# A trace is filed under its first span's app. `trace_apps` has the other apps that it passed through.
_TRACE_APPS = """
CREATE TABLE trace_apps (
    trace_id TEXT NOT NULL, app TEXT NOT NULL, started_at {float} NOT NULL, PRIMARY KEY (trace_id, app)
);
CREATE INDEX trace_apps_by_app ON trace_apps (app, started_at);
INSERT INTO trace_apps (trace_id, app, started_at)
    SELECT DISTINCT t.id, s.app, t.started_at FROM traces t JOIN spans s ON s.trace = t.number
    WHERE s.app <> t.app
"""

# What an earlier release pruned is counted from the calls that it left.
_PRUNED = """
CREATE TABLE pruned (
    workflow TEXT NOT NULL, kind TEXT NOT NULL, day TEXT NOT NULL, number BIGINT NOT NULL,
    PRIMARY KEY (workflow, kind, day)
);
INSERT INTO pruned (workflow, kind, day, number)
    SELECT workflow, kind, first_day, count(*) FROM (
        SELECT workflow, min(day) AS first_day,
            min(CASE WHEN replace(id, ' span ', '') = id THEN 'run' ELSE 'trace' END) AS kind
        FROM calls c
        WHERE NOT EXISTS (SELECT 1 FROM runs WHERE runs.id = c.run_id)
            AND NOT EXISTS (SELECT 1 FROM traces WHERE traces.id = c.run_id)
        GROUP BY workflow, run_id
    ) AS gone GROUP BY workflow, kind, first_day
"""

_SESSIONS = """
CREATE TABLE sessions (
    hash TEXT PRIMARY KEY, key_name TEXT NOT NULL, proof TEXT NOT NULL, expires_at {float} NOT NULL
)
"""

_REFUSALS = """
CREATE TABLE refusals (
    day TEXT NOT NULL, app TEXT NOT NULL, key_name TEXT NOT NULL, cause TEXT NOT NULL, account TEXT NOT NULL,
    number BIGINT NOT NULL, last_at {float} NOT NULL, message TEXT NOT NULL,
    PRIMARY KEY (day, app, key_name, cause, account)
)
"""

# The hash of a batch's workflow, until the batch next runs.
_UPGRADED_BATCHES = """
ALTER TABLE batches ADD COLUMN version_in_format_1 TEXT;
UPDATE batches SET version_in_format_1 = version
"""

_FORMAT_2 = (
    _HOLD_OWNERS,
    _UNITS,
    _KEYS,
    _UNSENT,
    _BUDGETS,
    _STORED_IDS,
    _TIERS,
    _REQUEST_HASHES,
    _PREFIXES,
    _FEEDBACK,
    _NOTIFICATIONS,
    _CACHE,
    _STUDENTS,
    _FILES,
    _EVALS,
    _TRACE_APPS,
    _PRUNED,
    _SESSIONS,
    _REFUSALS,
    _UPGRADED_BATCHES,
)

MIGRATIONS = [";".join((_RUNS, _TRACES, _BATCHES, _DASHBOARD, _CLUSTER, _REPORTS)), ";".join(_FORMAT_2)]


def version_of(db: Connection, name: str, tables: set[str]) -> int:
    """The schema's version, 0 for an empty database. One that is not ours, or is newer, is refused."""
    if not tables:
        return 0
    if not {"schema_version", "events", "calls"} <= tables:
        raise StoreError(f"the database {name} belongs to another program. Name another database")
    version: int = db.execute("SELECT version FROM schema_version").fetchone()[0]
    if version > len(MIGRATIONS):
        raise StoreError(
            f"the database {name} was written by a newer Tuppence (format {version}; this one reads up to "
            f"{len(MIGRATIONS)}). Upgrade Tuppence"
        )
    return version


def _refuse_if_in_use(db: Connection, name: str) -> None:
    """An older process could no longer store the replies that it is paying for."""
    query = "SELECT owner, id FROM runs WHERE status = 'running' UNION ALL SELECT owner, id FROM batches"
    for owner, id in db.execute(query).fetchall():
        if owners.is_alive(db, owner, id):
            raise StoreError(
                f"the database {name} needs an upgrade, but an older Tuppence is running {id} in it: "
                f"{owners.describe(owner)}. Let that finish or stop it, and try again. A process that died "
                f"on another machine or in a container counts as running for {owners.LEASE_S:.0f} seconds"
            )


def migrate(db: Connection, backend: Backend, types: Mapping[str, str]) -> None:
    """`types` gives the database's own for {float} and {bytes}, and may for TEXT and INTEGER."""
    if version_of(db, backend.name, backend.tables(db)) == len(MIGRATIONS):
        return
    backend.begin_write(db)
    # Another process may have migrated while this one waited for the lock.
    version = version_of(db, backend.name, backend.tables(db))
    if 0 < version < len(MIGRATIONS):
        _refuse_if_in_use(db, backend.name)
    is_backup = version and (copied := contents.as_copied(db)) and copied == contents.fingerprint(backend, db)
    for migration in MIGRATIONS[version:]:
        typed = re.sub(r"\b(TEXT|INTEGER)\b", lambda name: types.get(name[0], name[0]), migration)
        for statement in typed.format_map(types).split(";"):
            db.execute(statement)
    if is_backup:  # a migration is no new history, so `copy` may still renew this backup
        contents.note_copied(db, contents.fingerprint(backend, db))
    db.execute("UPDATE schema_version SET version = ?", (len(MIGRATIONS),))
    db.execute("COMMIT")
