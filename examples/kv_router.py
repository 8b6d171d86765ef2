"""An asyncio service that tells a gateway which engine has the longest prefix of a prompt.

    python examples/kv_router.py --log kafka://127.0.0.1:9092/prod --home router-home --port 8100
    echo '{"blocks": [11, 12, 13]}' | nc -q 1 127.0.0.1 8100

It reads one JSON request a line, and writes one answer a line. The index keeps its projections in
the home, so after a restart, or a crash, it reads only what the log has gained.
"""

import argparse
import asyncio
import json
from functools import partial

import fabriclog


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Route requests by their cached prefix.")
    parser.add_argument("--home")
    parser.add_argument("--log")
    parser.add_argument("--port", type=int, default=0, help="on loopback; by default a free one")
    return parser.parse_args()


def answer(index: fabriclog.KvIndex, line: bytes) -> dict[str, object]:
    try:
        request = json.loads(line)
        matches = index.longest_prefix(request["blocks"], request.get("hash_space", ""))
    except (ValueError, TypeError, KeyError, fabriclog.InvalidInput) as error:
        return {"error": f'a request is like {{"blocks": [11, 12]}}: {error}'}
    # A real router would weigh each engine's load too, and trust an index with doubts less.
    return {"matches": [match._asdict() for match in matches], "doubts": index.doubts}


async def serve_client(
    index: fabriclog.KvIndex, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    async for line in reader:
        writer.write(json.dumps(answer(index, line)).encode() + b"\n")
        await writer.drain()
    writer.close()


async def main() -> None:
    options = parse_arguments()
    async with fabriclog.kv_index(options.home, options.log) as index:
        server = await asyncio.start_server(partial(serve_client, index), "127.0.0.1", options.port)
        print(f"listening on port {server.sockets[0].getsockname()[1]}", flush=True)
        await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
