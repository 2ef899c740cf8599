"""A PostgreSQL connection that takes the store's statements, and sends them through psycopg's pipeline.

A statement waits until some result is read or the transaction ends, so many share one round trip. This uses
the pipeline of `psycopg.pq`, because `Connection.pipeline` sends each statement by itself. The server would
then keep a shared budget's row locked until Python got round to sending the commit.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import count

import psycopg
from psycopg import generators, pq
from psycopg.abc import Buffer
from psycopg.adapt import Loader, PyFormat, Transformer
from psycopg.types.numeric import Int4, Int8

from tuppence.store.database.backend import SqlValue

_MOST_UNSENT_BYTES = 1 << 20
_MOST_PREPARED = 300
_SENT_AT_ONCE = ("COMMIT", "ROLLBACK", "SAVEPOINT", "RELEASE")

_Row = tuple[SqlValue, ...]
_Shape = tuple[bytes, tuple[int, ...]]  # a statement, and the types of its parameters


class Statement:
    """Reading its result sends it, with all that came before it."""

    def __init__(self, session: "Session", sql: str, values: Sequence[SqlValue]) -> None:
        self._session, self._rows = session, iter(list[_Row]())
        dumper = session.transformer
        self.parameters = dumper.dump_sequence([*map(_adapted, values)], [PyFormat.BINARY] * len(values))
        self.shape: _Shape = _numbered(sql), tuple(dumper.types or ())
        self.ends_packet = False
        self._count: int | None = None

    def answer(self, result: pq.abc.PGresult) -> None:
        self._count = result.command_tuples or 0
        if result.ntuples:
            (loader := self._session.transformer).set_pgresult(result)
            self._rows = iter(loader.load_rows(0, result.ntuples, tuple))
            loader.set_pgresult(None)

    @property
    def rowcount(self) -> int:
        return self._sent()

    def fetchone(self) -> _Row | None:
        return next(iter(self), None)

    def fetchall(self) -> list[_Row]:
        return list(self)

    def __iter__(self) -> Iterator[_Row]:
        self._sent()
        return self._rows

    def _sent(self) -> int:
        if self._count is None:
            self._session.send()
        assert self._count is not None, "it was rolled back before it was sent"
        return self._count


class Session:
    def __init__(self, connection: psycopg.Connection) -> None:
        for name, loader in _LOADERS.items():
            connection.adapters.register_loader(name, loader)
        connection.pgconn.enter_pipeline_mode()
        self.transformer = Transformer(connection)
        self.prepares = False  # a plan that is kept suits statements that go by key, and not reports
        self._connection = connection
        self._unsent: list[Statement] = []
        self._unsent_bytes = 0
        self._in_one_packet = False
        self._prepared: dict[_Shape, bytes] = {}
        self._names = count()

    def execute(self, sql: str, values: Sequence[SqlValue] = (), /) -> Statement:
        if sql.startswith("ROLLBACK"):
            self._unsent, self._in_one_packet = [], False
        elif sql.startswith("BEGIN") and len(self._prepared) >= _MOST_PREPARED:  # most were for one use
            self.execute("DEALLOCATE ALL").fetchall()
            self._prepared.clear()
        elif self._unsent_bytes > _MOST_UNSENT_BYTES and not self._in_one_packet:
            self.send()
        self._unsent.append(statement := Statement(self, sql, values))
        self._unsent_bytes += len(sql) + sum(map(len, filter(None, statement.parameters)))
        if sql.startswith(_SENT_AT_ONCE):
            self.send()
        return statement

    def executemany(self, sql: str, rows: Iterable[Sequence[SqlValue]], /) -> None:
        for row in rows:
            self.execute(sql, row)

    def keep_together(self) -> None:
        """Have the statements from here to the commit reach the server at one moment."""
        self._in_one_packet = True
        if self._unsent:
            self._unsent[-1].ends_packet = True

    def send(self) -> None:
        statements, self._unsent, self._unsent_bytes, self._in_one_packet = self._unsent, [], 0, False
        wire, wait = self._connection.pgconn, self._connection.wait
        asked = self._queue(statements)
        wire.pipeline_sync()
        wait(generators.send(wire))
        failure = None
        for request in asked:
            results = wait(generators.fetch_many(wire))
            if not results or results[0].status == pq.ExecStatus.FATAL_ERROR:
                error = psycopg.errors.error_from_result(results[0]) if results else None
                if not (error and error.sqlstate) or error.sqlstate.startswith(("08", "57P", "25P03")):
                    raise psycopg.OperationalError("the connection was lost")
                failure = failure or error
            if isinstance(request, Statement):
                if not failure:
                    request.answer(results[0])
            elif failure:
                del self._prepared[request]
        wait(generators.fetch_many(wire))  # the answer to the sync
        if failure:
            raise failure

    def close(self) -> None:
        self._connection.close()

    def _queue(self, statements: list[Statement]) -> list[Statement | _Shape]:
        """Returns what the server will answer, in order. A shape stands for preparing it."""
        wire, asked = self._connection.pgconn, list[Statement | _Shape]()
        for statement in statements:
            (sql, types), parameters = statement.shape, statement.parameters
            binary = [pq.Format.BINARY] * len(parameters)
            name = self._prepared.get(statement.shape) if self.prepares else None
            if self.prepares and not name and len(self._prepared) < _MOST_PREPARED:
                name = self._prepared[statement.shape] = b"s%d" % next(self._names)
                wire.send_prepare(name, sql, types)
                asked.append(statement.shape)
            if name:
                wire.send_query_prepared(name, parameters, binary)
            else:
                wire.send_query_params(sql, parameters, types, binary)
            asked.append(statement)
            if statement.ends_packet:  # or libpq's buffer might fill, and go, half-way through the rest
                wire.flush()
        return asked


@lru_cache(maxsize=512)
def _numbered(sql: str) -> bytes:
    """With $1, $2 and so on for each ? that is outside quotes."""
    numbers, parts = count(1), sql.split("'")
    for index in range(0, len(parts), 2):
        first, *rest = parts[index].split("?")
        parts[index] = first + "".join(f"${next(numbers)}{after}" for after in rest)
    return "'".join(parts).encode()


def _adapted(value: SqlValue) -> SqlValue:
    if isinstance(value, str):
        # PostgreSQL's text cannot hold NUL. This escape leaves texts in the same sort order.
        return value.replace("\1", "\1\2").replace("\0", "\1\1")
    if isinstance(value, int):  # psycopg would choose 16 bits for a small one, and sums would overflow
        return Int4(value) if -(2**31) <= value < 2**31 else Int8(value)
    if isinstance(value, float):
        return None if math.isnan(value) else float(value)
    return value


class _TextLoader(Loader):
    def load(self, data: Buffer) -> str:
        text = str(data, "utf-8")
        return text.replace("\1\1", "\0").replace("\1\2", "\1") if "\1" in text else text


class _TruthLoader(Loader):
    def load(self, data: Buffer) -> int:
        return int(data == b"t")


class _SumLoader(Loader):
    def load(self, data: Buffer) -> int | float:
        return float(digits) if b"." in (digits := bytes(data)) else int(digits)


# Each gives what SQLite would: a sum of integers is an integer, and truth is 1.
_LOADERS: dict[str, type[Loader]] = {"text": _TextLoader, "bool": _TruthLoader, "numeric": _SumLoader}
