"""Feeds mutated replies to the compiled reader and to reading.py, and fails if they differ. `make fuzz` runs it.

fuzz_reading.py SECONDS [SEED], with the folder of a `_reading` module in PYTHONPATH
"""

import random
import select
import socket
import sys
import time

import _reading

from prony_worker import reading
from prony_worker.clock import ask_for_stamps, wall_minus_monotonic
from prony_workload.endpoints import APIS
from prony_workload.shapes import Shapes

EVENTS = [
    b'data: {"id":"%s","choices":[{"delta":{"content":"%s"}}],"usage":{"completion_tokens":%s}}\n\n',
    b'data: {"p":"%s","choices":[{"delta":{"reasoning":"%s"}}],"created":%s}\r\n\r\n',
]
CHARACTERS = [b"a", b" word", "é".encode(), b"\\n", b'\\"', b"\\\\", b"\\u4e2d", b"\\uD7ff", b"\xff", b"x" * 900]
DAMAGE = [b"", b'"', b"\\", b"\\u", b"\\ud8", b"\\udc00", b"\0", b"\r\n", b"\n", b"0", b"fff", b"1000", b"-e.", b"}"]


def shape_of(template):
    piece = template % (b"1", b"a", b"1")
    reply = APIS["chat"].reply()
    reply.feed(piece, 1)
    shapes = Shapes()
    return shapes.find(piece, reply) or shapes.find(piece, reply)


def damaged(data, dice, times):
    data = bytearray(data)
    for _ in range(times):
        place = dice.choice(
            [dice.randrange(6), max(0, len(data) - dice.randrange(9)), *dice.choices(range(len(data) + 1), k=4)]
        )
        data[place : place + dice.choice([0, 0, 1, 2, 70_000])] = dice.choice([dice.randbytes(1), *DAMAGE])
    return bytes(data)


def mutated_chunk(template, dice):
    padding, text = (b"".join(dice.choices(CHARACTERS, k=dice.randrange(5))) for _ in range(2))
    content = damaged(template % (padding, text, b"%d" % dice.randrange(999)), dice, dice.choice([0, 0, 0, 1, 3]))
    return damaged(dice.choice([b"%x\r\n%s\r\n", b"%X\r\n%s\r\n"]) % (len(content), content), dice, dice.random() < 0.2)


def taken_from(module, shape, reads, descriptor):
    reader = module.Reader({})
    reader.expect(descriptor, shape, False)
    return [reader.take(descriptor, data, number) for number, data in enumerate(reads)], reader.collect(descriptor)


def through_a_socket(module, shape, reads, listener, ends_with_reset):
    with socket.create_connection(listener.getsockname()) as ours, listener.accept()[0] as theirs:
        theirs.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        ask_for_stamps(ours)
        ours.setblocking(False)
        reader = module.Reader({ours.fileno(): ours})
        reader.expect(ours.fileno(), shape, True)
        passed_on = []
        for data in [*filter(None, reads), None]:
            if data:
                theirs.sendall(data)
            else:
                theirs.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, bytes([ends_with_reset]) + bytes(7))
                theirs.close()
            select.select([ours], [], [], 5)
            passed_on += [got[0] for _, got in reader.read([(ours.fileno(), 1)], wall_minus_monotonic(), 1)]
        texts, stamps, *rest = reader.collect(ours.fileno())
        return passed_on, texts, len(stamps), rest


def main(seconds, seed="0"):
    dice = random.Random(seed)
    deadline = time.monotonic() + float(seconds)
    shapes = {template: shape_of(template) for template in EVENTS}
    inputs = accepted = 0
    with socket.create_server(("127.0.0.1", 0)) as listener:
        ask_for_stamps(listener)  # it keeps the kernel stamping between connections
        time.sleep(0.2)
        while time.monotonic() < deadline:
            template, shape = dice.choice(list(shapes.items()))
            count = dice.choice([5, 20, 100, 100, 100, 3000])
            reads = [b"".join(mutated_chunk(template, dice) for _ in range(dice.randint(1, 3))) for _ in range(count)]
            descriptor = dice.randrange(5000)
            expected = taken_from(reading, shape, reads, descriptor)
            assert taken_from(_reading, shape, reads, descriptor) == expected, reads
            how = shape, reads[:10], listener, dice.random() < 0.5
            assert through_a_socket(_reading, *how) == through_a_socket(reading, *how), reads[:10]
            inputs += len(reads)
            accepted += sum(map(bool, expected[0]))
    assert accepted
    print(f"The readers agree on {inputs:,} inputs, and took events from {accepted:,} of them.")


if __name__ == "__main__":
    main(*sys.argv[1:])
