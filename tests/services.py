"""Real PostgreSQL and S3 servers, on loopback, for as long as a test needs them."""

import base64
import io
import json
import os
import platform
import re
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psycopg2
from servers import eventually, free_port

PASSWORD = "s3cr%t pass"
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"


@dataclass
class Service:
    command: list
    port: int
    options: dict = field(default_factory=dict)
    process: subprocess.Popen | None = None

    def start(self):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(
            self.command, **quiet, **self.options, start_new_session=True
        )
        eventually(self.answers, 300)

    def answers(self):
        assert self.process.poll() is None, f"{self.command[0]} has ended"
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 1):
            return True
        return False

    def stop(self, how=signal.SIGKILL):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, how)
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
            return super().answers() and urllib.request.urlopen(
                f"http://127.0.0.1:{self.port}/minio/health/cluster"
            )
        return False


class BlobServer(Service):
    def variables(self, scheme):
        """Return what keeps a client on this server, and what else it needs to be served."""
        url = f"http://127.0.0.1:{self.port}"
        if scheme == "gs":
            key = dict.fromkeys(["client_email", "private_key", "private_key_id"], "")
            key |= {"gcs_base_url": url, "disable_oauth": True}
            endpoints = {"GOOGLE_BASE_URL": url, "GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(key)}
            return endpoints, {"GOOGLE_ALLOW_HTTP": "true", "GOOGLE_CLOUD_PROJECT": "unused"}
        endpoints = {"AZURE_STORAGE_ENDPOINT": url, "AZURE_MSI_ENDPOINT": url}
        return endpoints, {
            "AZURE_STORAGE_ACCOUNT_NAME": "dummy",
            "AZURE_STORAGE_ACCOUNT_KEY": base64.b64encode(b"dummy-key").decode(),
            "AZURE_ALLOW_HTTP": "true",
            "AZURE_SUBSCRIPTION_ID": "unused",
        }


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
    settings = {
        "MINIO_ROOT_USER": "dummy-key",
        "MINIO_ROOT_PASSWORD": "dummy-secret",
        "HOME": str(folder.parent),
    }
    settings |= {
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        "PATH": os.environ["PATH"],
    }
    with running(
        Minio(
            [program, "server", folder, "--address", f"127.0.0.1:{port}"], port, {"env": settings}
        )
    ) as service:
        yield service


def blob_server():
    """A stand-in for gs:// and az://. As a thread, it would wait for the GIL that deltalake has."""
    port = free_port()
    script = Path(__file__).with_name("blob_server.py")
    return running(BlobServer([sys.executable, script, str(port)], port))


@contextmanager
def registry(program, folder):
    port = free_port()
    (folder / "registry.yml").write_text(
        f"version: 0.1\nstorage: {{filesystem: {{rootdirectory: {folder}/registry}}}}\n"
        f"http: {{addr: '127.0.0.1:{port}'}}\n"
    )
    with running(Service([program, "serve", folder / "registry.yml"], port)) as service:
        yield service


def local_image(folder, name, programs, trees=(), written=None, settings=()):
    """An image of this machine's own programs and the libraries that they need.

    Nothing is pulled.
    """
    if subprocess.run(["docker", "image", "inspect", name], capture_output=True).returncode == 0:
        return name
    tools = {
        Path(tool).name: Path(shutil.which(tool)).resolve()
        for tool in ("sh", "mkdir", "uname", "env", *programs)
    }
    cached = subprocess.run(["/sbin/ldconfig", "-p"], capture_output=True, text=True).stdout
    wheels_need = re.findall(
        r"=> (\S+/lib(?:stdc\+\+|gcc_s|z|dl|rt|util|pthread|resolv)\.so\.\d+)$", cached, re.M
    )
    plugins = [
        library
        for tree in trees
        for pattern in ("lib-dynload/*.so", "plpgsql.so")
        for library in tree.glob(pattern)
    ]
    linked = subprocess.run(
        ["ldd", *tools.values(), *wheels_need, *plugins], capture_output=True, text=True
    ).stdout
    files = {
        *tools.values(),
        *wheels_need,
        *re.findall(r"(/\S+) \(0x", linked),
        "/etc/passwd",
        "/etc/group",
        CERTIFICATES,
    }

    def needed(member):
        unused = Path(member.name).name in ("site-packages", "test", "idlelib", "bitcode")
        return (
            None if unused or member.name.endswith((".a", ".opt-1.pyc", ".opt-2.pyc")) else member
        )

    with tarfile.open(folder / "image.tar", "w", dereference=True) as archive:
        for path in (*files, *trees):
            archive.add(path, filter=needed)

        def add(path, kind, content=b"", target=""):
            member = tarfile.TarInfo(path)
            member.type, member.linkname, member.size, member.mode = (
                kind,
                target,
                len(content),
                0o1777,
            )
            archive.addfile(member, io.BytesIO(content))

        for path in ("tmp", "var/lib/postgresql/data", "var/run/postgresql"):
            add(path, tarfile.DIRTYPE)
        for tool, path in tools.items():
            if str(path) != f"/bin/{tool}":
                add(f"bin/{tool}", tarfile.SYMTYPE, target=str(path))
        for path, text in (written or {}).items():
            add(path, tarfile.REGTYPE, text.encode())
    changes = [
        f"--change={setting}"
        for setting in (f"ENV PATH=/bin SSL_CERT_FILE={CERTIFICATES}", *settings)
    ]
    subprocess.run(
        ["docker", "import", *changes, folder / "image.tar", name], check=True, capture_output=True
    )
    return name


def base_image(folder):
    prefix, library = Path(sys.base_prefix).resolve(), Path(sysconfig.get_path("stdlib")).resolve()
    settings = [f"ENV LD_LIBRARY_PATH={prefix}/lib PIP_CERT={CERTIFICATES}"]
    return local_image(
        folder,
        f"repro-test-python:{platform.python_version()}",
        [prefix / "bin/python3"],
        [library],
        None,
        settings,
    )


def postgres_image(folder, initdb):
    """Starts as the official image does, from POSTGRES_USER and POSTGRES_PASSWORD."""
    programs = Path(initdb).resolve().parent
    start = f"""
    data=/var/lib/postgresql/data/cluster
    echo "$POSTGRES_PASSWORD" > /tmp/password
    [ -e $data ] || {{
      {programs}/initdb -D $data -U $POSTGRES_USER -A scram-sha-256 \\
        --pwfile=/tmp/password -N -E UTF8
      echo "host all all all scram-sha-256" >> $data/pg_hba.conf
      echo "CREATE DATABASE $POSTGRES_USER" | {programs}/postgres --single -D $data postgres
    }}
    exec {programs}/postgres -D $data -h '*' -F
    """
    trees = [
        programs.parent / "lib",
        Path("/usr/share/postgresql"),
        Path("/usr/share/zoneinfo/UTC"),
    ]
    tools, settings = (
        [programs / "initdb", programs / "postgres"],
        ["USER nobody", 'CMD ["sh", "/start"]'],
    )
    return local_image(folder, "repro-test-postgres", tools, trees, {"start": start}, settings)
