"""Finds machine code that touches the registers of a wgmma while it still runs in the background.

ptxas before 13.3 can reuse such registers too early, whatever the source says: see
https://github.com/triton-lang/triton/issues/9433. This follows every branch of `cuobjdump -sass`'s listing.
"""

import re
from typing import NamedTuple

MOST_BATCHES = 8  # that are told apart; older ones are merged, so that a loop's states are finite


class Instruction(NamedTuple):
    address: int
    predicated: bool
    name: str
    operands: list[str]
    text: str


class Batch(NamedTuple):
    """Products that are committed, and waited for, together."""

    inputs: frozenset = frozenset()  # may be read meanwhile, but not written
    sums: frozenset = frozenset()  # may be neither

    def joined(self, other):
        return Batch(self.inputs | other.inputs, self.sums | other.sums)


def races_in(listing):
    """The offending instructions of each function that has a wgmma."""
    functions = (part.split(None, 1) for part in listing.split("Function : ")[1:])
    return {name: races_in_function(parse(code)) for name, code in functions if "HGMMA" in code}


def parse(code):
    found = re.findall(r"/\*([0-9a-f]{4,})\*/\s+((@\S+\s+)?([^\s;]+)([^;]*));", code)
    return [
        Instruction(int(address, 16), bool(guard), name, [operand.strip() for operand in operands.split(",")], text)
        for address, text, guard, name, operands in found
    ]


def races_in_function(instructions):
    place_of = {instruction.address: place for place, instruction in enumerate(instructions)}
    races, visited, paths = set(), set(), [(0, (), Batch())]
    while paths:
        place, running, open_batch = state = paths.pop()
        if state in visited or place == len(instructions):
            continue
        visited.add(state)
        instruction = instructions[place]
        name, operands, goes_on = instruction.name, instruction.operands, True
        if name.startswith("HGMMA"):
            columns = int(name.split("x")[1])
            open_batch = open_batch.joined(Batch(registers(operands[1], 4), registers(operands[0], columns // 2)))
            if "gsb0" in operands[-1]:
                running, open_batch = (*running, open_batch), Batch()
            if len(running) > MOST_BATCHES:
                running = (running[0].joined(running[1]), *running[2:])
        elif name.startswith("WARPGROUP.DEPBAR"):
            running = running[max(len(running) - int(operands[-1], 16), 0) :]
        elif name.startswith("BRA"):
            paths.append((place_of[int(operands[-1].split()[-1], 16)], running, open_batch))
            goes_on = instruction.predicated or len(operands) > 1
        elif name.startswith(("EXIT", "RET")):
            goes_on = instruction.predicated
        else:
            written, used = effects(instruction)
            if any(written & batch.inputs or used & batch.sums for batch in (*running, open_batch)):
                races.add(f"{instruction.address:#x}: {instruction.text.strip()}")
        if goes_on:
            paths.append((place + 1, running, open_batch))
    return sorted(races)


def effects(instruction):
    """The registers that it writes, and all that it names."""
    name, operands = instruction.name, instruction.operands
    width = 1
    if re.search(r"\.128|^(LD|ST)SM.*\.4$", name):
        width = 4
    elif re.search(r"\.64|\.WIDE|^CS2R$|^(LD|ST)SM.*\.2$", name):
        width = 2
    # A predicate may come before the result, and a store has an address in its place.
    result = operands[1] if name.startswith(("SHFL", "LOP3")) and operands[0].startswith("P") else operands[0]
    written, read_width = registers(result, width), width if name.startswith("ST") else 1
    return written, written.union(*(registers(operand, read_width) for operand in operands))


def registers(operand, count):
    found = re.fullmatch(r"[-|~!]*R(\d+)\|?(\.\w+)*\|?", operand)
    return frozenset(range(int(found[1]), int(found[1]) + count)) if found else frozenset()
