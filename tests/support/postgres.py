"""A PostgreSQL server on loopback, for tests and benchmarks."""

import os
import secrets
import shutil
import signal
import socket
import stat
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support.commands import until
from tests.support.programs import need

PASSWORD = "hunter2-of-the-tests"
NOBODY = 65534


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Postgres:
    """Its default collation is English, as most servers' is, so that a query which needs byte order shows."""

    def __init__(self, synced=False):
        self._bin = need("initdb").resolve().parent
        self._synced = synced
        self.port = free_port()
        self.url = f"postgresql://tuppence:{PASSWORD}@127.0.0.1:{self.port}/postgres"

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="postgres-"))
        (self._folder / "password").write_text(PASSWORD)
        self._options = {"cwd": self._folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            self._options |= {"user": NOBODY, "group": NOBODY, "extra_groups": []}
            for path in (self._folder, self._folder / "password"):
                os.chown(path, NOBODY, NOBODY)
            if not all(folder.stat().st_mode & stat.S_IXOTH for folder in self._bin.parents):  # as in /root
                self._bin = (
                    shutil.copytree(self._bin.parent, self._folder / "programs", symlinks=True) / "bin"
                )
        flags = "-D data -U tuppence --pwfile password -A scram-sha-256 -E UTF8 --no-sync --locale C"
        command = [self._bin / "initdb", *flags.split(), "--locale-provider=icu", "--icu-locale=en"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **self._options)
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        command = [self._bin / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        log = self._folder / "log"
        with log.open("ab") as file:
            command += [] if self._synced else ["-F"]
            self.process = subprocess.Popen(command, stdout=file, stderr=file, **self._options)

        def ready():
            assert self.process.poll() is None, log.read_text()
            try:
                return self.sql("SELECT 1")
            except psycopg.OperationalError:
                return False

        until(ready)

    def stop(self):
        """As in a crash: no goodbye to clients, and recovery from the log at the next start."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def sql(self, statement):
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def new_store(self):
        """The URL of an empty store. A schema is much quicker to make than a database."""
        self.sql(f"CREATE SCHEMA {(name := f's{secrets.token_hex(6)}')}")
        return f"{self.url}?options=-csearch_path%3D{name}&application_name={name}"
