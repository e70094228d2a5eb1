"""Looks through a library's Hopper code for two faults of ptxas 12.8, which a small change to a kernel can bring back.

Neither shows without the card, and one shows only now and then.
"""

import argparse
import re
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

FAT_BINARY = struct.pack("<I", 0xBA55ED50)
INSTRUCTION = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(.*?);")
# These name a register first, and only read it.
READERS = ("ST", "LDGSTS", "BAR", "ISETP", "FSETP", "R2UR", "R2P", "SYNCS", "WARPSYNC", "RED")
OPERAND_REGISTERS = 4


def fat_binaries(library: bytes) -> Iterator[bytes]:
    start = library.find(FAT_BINARY)
    while start >= 0:
        header, size = struct.unpack_from("<6xHQ", library, start)
        yield library[start : start + header + size]
        start = library.find(FAT_BINARY, start + header + size)


def illegal_copies(code: dict[int, str]) -> Iterator[str]:
    """A copy's cache hint is a pair of registers, which ptxas starts on an odd one beside a uniform offset."""
    for address, text in code.items():
        if re.search(r"LDGSTS.*desc\[UR\d*[13579]\]", text):
            yield f"{address:#x}: an illegal copy, {text}"


def walk(code: dict[int, str]) -> Iterator[tuple[int, str]]:
    """The instructions in order, going twice through the loop around the matrix products."""
    products = [address for address, text in code.items() if "HGMMA" in text]
    has_turned = not products
    for address, text in code.items():
        yield address, text
        jump = re.fullmatch(r"@.*BRA.* 0x([0-9a-f]+)\s*", text)
        if jump and not has_turned and (target := int(jump[1], 16)) <= products[0] and products[-1] < address:
            has_turned = True
            yield from ((earlier, again) for earlier, again in code.items() if target <= earlier <= address)


def written_registers(text: str) -> range:
    target = re.match(r"(\S+)\s+(?:P\w+, )?R(\d+)", text)
    if not target or text.startswith(READERS):
        return range(0)
    count = 4 if ".128" in target[1] else 2 if re.search(r"\.64|\.WIDE|CS2R", target[1]) else 1
    return range(int(target[2]), int(target[2]) + count)


def overwritten_operands(code: dict[int, str]) -> Iterator[str]:
    """A matrix product reads its A operand until it is waited for, but ptxas may take those registers for free."""
    in_flight: list[set[int]] = [set()]  # the last batch is still open
    for address, guarded in walk(code):
        text = re.sub(r"^@\S+\s+", "", guarded)
        if text.startswith("HGMMA"):
            first = int(re.findall(r"\bR(\d+)", text)[1])
            in_flight[-1].update(range(first, first + OPERAND_REGISTERS))
            if "gsb0" in text:
                in_flight.append(set())
        elif text.startswith("WARPGROUP.DEPBAR"):
            in_flight = in_flight[-1 - int(text.split("0x")[1], 16) :]
        elif any(batch.intersection(written_registers(text)) for batch in in_flight):
            yield f"{address:#x}: {text} overwrites the operand of a product in flight"


def faults_in(listing: str) -> list[str]:
    faults = []
    for kernel in listing.split("Function : ")[1:]:
        code = {int(address, 16): text for address, text in INSTRUCTION.findall(kernel)}
        faults += [f"{kernel.split()[0]} {fault}" for fault in (*illegal_copies(code), *overwritten_operands(code))]
    return faults


def disassemble(fat_binary: bytes) -> str:
    with tempfile.NamedTemporaryFile(suffix=".fatbin") as file:
        file.write(fat_binary)
        file.flush()
        command = ["cuobjdump", "--dump-sass", "--gpu-architecture", "sm_90a", file.name]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    hopper = [image for image in fat_binaries(parser.parse_args().library.read_bytes()) if b"sm_90a" in image]
    if not hopper:
        sys.exit("the library has no code for sm_90a")
    with ThreadPoolExecutor() as pool:
        faults = [fault for listing in pool.map(disassemble, hopper) for fault in faults_in(listing)]
    if faults:
        sys.exit("\n".join(faults))
    print(f"No known fault in {len(hopper)} kernels for sm_90a")


if __name__ == "__main__":
    main()
