"""The fingerprint as docs/formats.md defines it, in plain Python."""

import json
import math
import struct
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from hashlib import sha256


def _varint(number):
    groups = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


def _signed(tag, number):
    return bytes([tag, number >= 0]) + _varint(abs(number))


def _nanoseconds(span):
    return span // timedelta(microseconds=1) * 1000


def _encoded(value):
    match value:
        case None:
            return b"\x00"
        case bool():
            return b"\x02" if value else b"\x01"
        case int():
            return _signed(3, value)
        case float():
            return b"\x04" + struct.pack(">d", math.nan if math.isnan(value) else value + 0.0)
        case str():
            return b"\x05" + _varint(len(value.encode())) + value.encode()
        case bytes():
            return b"\x06" + _varint(len(value)) + value
        case datetime():
            instant = value if value.tzinfo else value.replace(tzinfo=UTC)
            return _signed(9, _nanoseconds(instant - datetime(1970, 1, 1, tzinfo=UTC)))
        case date():
            return _signed(7, (value - date(1970, 1, 1)).days)
        case time():
            return _signed(8, _nanoseconds(datetime.combine(date.min, value) - datetime.min))
        case timedelta():
            return _signed(10, _nanoseconds(value))
        case Decimal():
            scale = max(-value.normalize().as_tuple().exponent, 0)
            return _signed(11, int(value.scaleb(scale))) + _varint(scale)
        case list():
            return b"\x0c" + _varint(len(value)) + b"".join(map(_encoded, value))
        case dict():
            return b"\x0d" + _varint(len(value)) + b"".join(map(_encoded, value.values()))


def reference_fingerprint(rows, fields):
    """Return the fingerprint of rows, each of which is a dict.

    `fields` maps each column to the names of its struct fields, as [[name, fields], ...].
    """
    names = sorted(fields)
    header = json.dumps([[name, fields[name]] for name in names], separators=(",", ":")).encode()
    digests = sorted(sha256(_encoded({name: row[name] for name in names})).digest() for row in rows)

    content = b"repro-pipelines fingerprint 1\n" + sha256(header).digest()
    for first_byte in range(256):
        group = [digest for digest in digests if digest[0] == first_byte]
        content += sha256(b"".join(group)).digest()
    return sha256(content).hexdigest()
