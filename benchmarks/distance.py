"""A relay that puts a loopback server at a distance.

python benchmarks/distance.py PORT SERVER_PORT ROUND_TRIP_S
"""

import asyncio
import sys
from contextlib import suppress


async def relay(reader, writer, delay):
    """Each chunk is late by the same time, however many are under way."""
    loop = asyncio.get_running_loop()
    with suppress(ConnectionError):
        while chunk := await reader.read(2**20):
            loop.call_later(delay, writer.write, chunk)
    await asyncio.sleep(2 * delay)
    writer.close()


async def main(port, server_port, round_trip):
    async def serve(reader, writer):
        answers, requests = await asyncio.open_connection("127.0.0.1", server_port)
        await asyncio.gather(
            relay(reader, requests, round_trip / 2), relay(answers, writer, round_trip / 2)
        )

    await (await asyncio.start_server(serve, "127.0.0.1", port)).serve_forever()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])))
