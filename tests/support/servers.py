"""Real PostgreSQL and Temporal servers on loopback, started once a process and on first use."""

import atexit
import ctypes
import functools
import glob
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psycopg

from tests.support.cli import wait_until
from tests.support.needs import need

PASSWORD = "not-to-be-shown"


def find(program):
    folders = [os.environ["PATH"], "/opt/temporal/bin", *glob.glob("/usr/lib/postgresql/*/bin")]
    found = shutil.which(program, path=os.pathsep.join(folders))
    return need(found, f"{program} is not installed; see .ci/install-servers")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def ending_with_us(number):
    """For `preexec_fn`. A test process that is killed runs no clean-up of its own."""
    if sys.platform != "linux":
        return None
    set_parent_death_signal = functools.partial(ctypes.CDLL(None).prctl, 1)
    return lambda: set_parent_death_signal(int(number))


class Server:
    quit_signal = signal.SIGKILL

    def __init__(self):
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="untildone-server-"))
        self.process = None
        atexit.register(self._remove)

    def stop(self):
        """As in a crash: nothing is flushed, and no client is told."""
        if self.process:
            self.process.send_signal(self.quit_signal)
            self.process.wait()

    def _launch(self, command, answers, **options):
        log = self.folder / "log"
        with log.open("a") as output:
            self.process = subprocess.Popen(
                command,
                cwd=self.folder,
                stdout=output,
                stderr=output,
                preexec_fn=ending_with_us(self.quit_signal),
                **options,
            )
        wait_until(lambda: self.process.poll() is not None or answers(), 90)
        assert self.process.poll() is None, log.read_text()

    def _remove(self):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)


class Postgres(Server):
    quit_signal = signal.SIGQUIT

    def __init__(self):
        initdb = find("initdb")
        super().__init__()
        self._user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        if self._user:
            shutil.chown(self.folder, self._user)
        options = ["-D", "data", "-U", "untildone", "-E", "UTF8", "--no-locale", "-A", "trust"]
        subprocess.run(
            [initdb, *options, "--no-sync"],
            cwd=self.folder,
            user=self._user,
            check=True,
            capture_output=True,
        )
        self.start()

    def start(self):
        options = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-N", "200"]
        # Only the server is ever crashed, and never the machine, so its writes need no fsync.
        self._launch([find("postgres"), *options, "-F"], self._answers, user=self._user)

    def url(self, database="postgres"):
        return f"postgresql://untildone:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"test_{secrets.token_hex(4)}"
        with psycopg.connect(self.url(), autocommit=True) as db:
            db.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def _answers(self):
        try:
            psycopg.connect(self.url()).close()
        except psycopg.OperationalError:
            return False
        return True


class Temporal(Server):
    def __init__(self):
        self._program = find("temporal")
        super().__init__()
        self.address = f"127.0.0.1:{self.port}"
        self.start()

    def start(self):
        command = [
            *(self._program, "server", "start-dev", "--headless", "--namespace", "other"),
            *("--ip", "127.0.0.1", "--port", str(self.port), "--db-filename", "temporal.sqlite"),
            *("--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=OFF"),
            *("--dynamic-config-value", "frontend.enableServerVersionCheck=false"),
            *("--dynamic-config-value", "history.transferProcessorMaxPollRPS=1000"),
            # Priorities hold only within a partition.
            *("--dynamic-config-value", "matching.numTaskqueueReadPartitions=1"),
            *("--dynamic-config-value", "matching.numTaskqueueWritePartitions=1"),
        ]
        environment = {**os.environ, "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
        self._launch(command, self._answers, env=environment)

    def _answers(self):
        asked = [self._program, "workflow", "count", "--address", self.address]
        return subprocess.run(asked, capture_output=True).returncode == 0


postgres = functools.cache(Postgres)
temporal = functools.cache(Temporal)
