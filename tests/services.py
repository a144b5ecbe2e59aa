"""Real PostgreSQL and S3 servers, on loopback, for as long as a test needs them."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psycopg2
from servers import eventually, free_port

PASSWORD = "s3cr%t pass"


@dataclass
class Service:
    command: list
    port: int
    options: dict = field(default_factory=dict)
    process: subprocess.Popen | None = None

    def start(self):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(self.command, **quiet, **self.options)
        eventually(self.answers, 60)

    def answers(self):
        assert self.process.poll() is None, f"{self.command[0]} has ended"
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 1):
            return True
        return False

    def stop(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        self.process.wait()


class Postgres(Service):
    @property
    def url(self):
        return f"postgresql://tester:s3cr%25t%20pass@127.0.0.1:{self.port}/postgres"

    def answers(self):
        with suppress(psycopg2.OperationalError):
            return super().answers() and self.execute("SELECT 1")
        return False

    def stop(self, how=signal.SIGQUIT):
        super().stop(how)

    def execute(self, sql):
        connection = psycopg2.connect(self.url)
        connection.autocommit = True
        with connection.cursor() as cursor:
            cursor.execute(sql)
            rows = cursor.description and cursor.fetchall()
        connection.close()
        return rows


class Minio(Service):
    @property
    def environment(self):
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": "dummy-key",
            "AWS_SECRET_ACCESS_KEY": "dummy-secret",
            "AWS_REGION": "us-east-1",
            "AWS_ALLOW_HTTP": "true",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def answers(self):

        with suppress(OSError):
            return super().answers() and urllib.request.urlopen(f"http://127.0.0.1:{self.port}/minio/health/cluster")
        return False


@contextmanager
def running(service):
    service.start()
    try:
        yield service
    finally:
        service.stop()


@contextmanager
def postgres(initdb):
    # PostgreSQL refuses to run as root.
    options = {"user": "nobody", "cwd": "/"} if os.getuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(PASSWORD)
        if options:
            shutil.chown(folder, "nobody")
        data, port = f"{folder}/data", free_port()
        setup = [
            initdb,
            "-D",
            data,
            "-U",
            "tester",
            "-A",
            "scram-sha-256",
            f"--pwfile={folder}/password",
            "-N",
            "-E",
            "UTF8",
        ]
        subprocess.run(setup, check=True, capture_output=True, **options)
        server = Path(initdb).resolve().with_name("postgres")
        command = [server, "-D", data, "-p", str(port), "-h", "127.0.0.1", "-k", folder, "-F"]
        with running(Postgres(command, port, options)) as service:
            yield service


@contextmanager
def minio(program, folder):
    """With one bucket, `bucket`."""
    (folder / "bucket").mkdir(parents=True)
    port = free_port()
    settings = {"MINIO_ROOT_USER": "dummy-key", "MINIO_ROOT_PASSWORD": "dummy-secret", "HOME": str(folder.parent)}
    settings |= {
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        "PATH": os.environ["PATH"],
    }
    with running(
        Minio([program, "server", folder, "--address", f"127.0.0.1:{port}"], port, {"env": settings})
    ) as service:
        yield service
