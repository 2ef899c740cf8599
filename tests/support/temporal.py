"""A Temporal server on loopback, and workers for it, for tests and benchmarks."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support.commands import spawn, until
from tests.support.postgres import free_port
from tests.support.programs import need


class Temporal:
    """It keeps its state in a file, so that it can be restarted."""

    def __init__(self):
        self._program = need("temporal")
        self._port = free_port()
        self.address = f"127.0.0.1:{self._port}"

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="temporal-"))
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        flags = f"server start-dev --headless --ip 127.0.0.1 --port {self._port} --db-filename state.db"
        flags += " --sqlite-pragma journal_mode=WAL --sqlite-pragma synchronous=OFF"
        log = self._folder / "log"
        with log.open("wb") as file:
            self.process = subprocess.Popen(
                [self._program, *flags.split()], stdout=file, stderr=file, cwd=self._folder
            )

        def ready():
            assert self.process.poll() is None, log.read_text()
            return f":{self._port}" in log.read_text()

        try:
            until(ready)
        except BaseException:
            self.stop()
            raise

    def stop(self):
        self.process.kill()
        self.process.wait()


class Worker:
    """`tuppence worker` in a process of its own."""

    def __init__(self, temporal, log, *args, **options):
        self._log = log
        with log.open("w") as file:
            command = "worker", "--temporal", temporal.address, *args
            self.process = spawn(*command, stdout=file, stderr=file, **options)

    @property
    def said(self):
        return self._log.read_text()

    def wait_to_say(self, words):
        def has():
            alive = self.process.poll() is None
            assert words in self.said or alive, self.said
            return words in self.said

        until(has)

    def ready(self):
        self.wait_to_say("takes runs")
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()
