"""A stand-in for Google Cloud Storage and Azure, with one bucket: python blob_server.py PORT

It shows that URLs and variables reach obstore and deltalake. It checks no signature, and says
nothing of how the real services behave.
"""

import hashlib
import sys
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

_MODIFIED = formatdate(1_767_225_600, usegmt=True)
_OBJECTS = {}


def _etag(content):
    return hashlib.sha256(content).hexdigest()


def _xml(tag, *children, **fields):
    texts = (f"<{name}>{escape(str(value))}</{name}>" for name, value in fields.items())
    return f"<{tag}>{''.join([*texts, *children])}</{tag}>"


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        url = urlsplit(self.path)
        bucket, _, key = unquote(url.path).removeprefix("/").partition("/")
        is_azure = "x-ms-version" in self.headers
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        if bucket != "bucket":
            code = "ContainerNotFound" if is_azure else "NoSuchBucket"
            self.answer(404, _xml("Error", Code=code).encode())
        elif is_azure and not self.headers.get("Authorization", "").startswith("SharedKey dummy:"):
            self.answer(403, _xml("Error", Code="AuthenticationFailed").encode())
        elif self.command == "PUT":
            self.put(key, body, is_azure)
        elif key:
            self.get(key)
        else:
            self.list(dict(parse_qsl(url.query)), is_azure)

    do_HEAD = do_PUT = do_GET

    def put(self, key, content, is_azure):
        must_be_new = self.headers["If-None-Match"] or self.headers["x-goog-if-generation-match"]
        if must_be_new and key in _OBJECTS:
            self.answer(409 if is_azure else 412)
        else:
            _OBJECTS[key] = content
            self.answer(201, ETag=f'"{_etag(content)}"')

    def get(self, key):
        content = _OBJECTS.get(key)
        if content is None:
            return self.answer(404)
        headers = {"ETag": f'"{_etag(content)}"', "Last-Modified": _MODIFIED}
        if not self.headers["Range"]:
            return self.answer(200, content, **headers)
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        headers["Content-Range"] = f"bytes {first}-{last}/{len(content)}"
        return self.answer(206, content[first : last + 1], **headers)

    def list(self, query, is_azure):
        prefix = query.get("prefix", "")
        after = query.get("start-after", query.get("startFrom", ""))
        entries = {}
        for key, content in sorted(_OBJECTS.items()):
            name, slash, _ = key.removeprefix(prefix).partition("/")
            if not key.startswith(prefix) or key <= after:
                continue
            if slash and "delimiter" in query:
                entries[name + slash] = self.folder_entry(prefix + name + slash, is_azure)
            else:
                entries[key] = self.file_entry(key, content, is_azure)
        if is_azure:
            document = _xml("EnumerationResults", _xml("Blobs", *entries.values()))
        else:
            document = _xml("ListBucketResult", *entries.values())
        self.answer(200, document.encode())

    def folder_entry(self, prefix, is_azure):
        return (
            _xml("BlobPrefix", Name=prefix) if is_azure else _xml("CommonPrefixes", Prefix=prefix)
        )

    def file_entry(self, key, content, is_azure):
        if not is_azure:
            fields = {"LastModified": "2026-01-01T00:00:00Z", "ETag": f'"{_etag(content)}"'}
            return _xml("Contents", Key=key, Size=len(content), **fields)
        fields = {"Last-Modified": _MODIFIED, "Content-Length": len(content), "Content-Type": "a/b"}
        return _xml("Blob", _xml("Properties", Etag=_etag(content), **fields), Name=key)

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), _Handler).serve_forever()
