"""Times `calla scan --json` on ordinary and hostile text, at two sizes. Usage: speed.py CALLA [MEGABYTES]"""

import os
import random
import resource
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

HOSTILE = [
    "1",
    "1 ",
    "4111 ",
    "1.",
    "+1(",
    "a@",
    "a:",
    "://a:",
    "\\",
    "%41",
    "４",
    "sk-",
    "eyJ",
    "QUFB",
    "ssn,",
    "tel ",
]
HOSTILE += ["password=", "token=a&", "password='", 'ssn,"\n', "BEGIN PRIVATE " + "KEY---"]
HOSTILE += ["ABSKq7Zx2Lm9Rv4Tb8Kw=", '1","ssn\n', '"ssn\na",']


def samples() -> dict[str, str]:
    draw = random.Random(1).randrange
    library = Path(sysconfig.get_path("stdlib"))
    log = (
        f"2026-03-{draw(10, 29)}T12:{draw(10, 60)}:{draw(10, 60)}.{draw(100, 999)}Z INFO 10.{draw(256)}.3.{draw(256)} "
        f"GET /api/v1/items/{draw(10**6)} status=200 bytes={draw(10**4)} took={draw(99)}ms trace={draw(2**64):x}\n"
        for _ in range(20_000)
    )
    rows = (
        f"{row},Ann Lee,ann{draw(999)}@example.com,+1 415 555 {draw(1000, 9999)},14 Weaver Lane,Leeds,{draw(999)}.50\n"
        for row in range(20_000)
    )
    return {
        "prose": "".join(topics.values()),
        "code": "".join(path.read_text() for path in sorted(library.glob("*.py"))),
        "Russian and Chinese": "Вчера мы долго гуляли по городу и говорили о книгах. 昨天我们在城里散步，聊了很多书。\n",
        "log, an address a line": "".join(log),
        "CSV, two findings a row": "id,name,email,phone,street,town,amount\n" + "".join(rows),
    } | {f"{piece!r} repeated": piece for piece in HOSTILE}


def rate(binary: str, path: Path, sample: str, megabytes: int) -> float:
    """Megabytes for each second of user CPU time, start-up included."""
    encoded = sample.encode()
    size = path.write_bytes(encoded * (megabytes * 10**6 // len(encoded) + 1))
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    environment = os.environ | {"CALLA_HOME": str(path.parent)}
    done = subprocess.run([binary, "scan", "--json", path], stdout=subprocess.DEVNULL, env=environment, check=False)
    assert done.returncode in (0, 1), "the file was not checked"
    return size / 1e6 / (resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before)


def main() -> None:
    binary, megabytes = sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 40
    print(f"{'MB/s':42}{megabytes // 4:4} MB{megabytes:4} MB")
    with tempfile.TemporaryDirectory() as folder:
        for name, sample in samples().items():
            rates = [rate(binary, Path(folder, "text"), sample, size) for size in (megabytes // 4, megabytes)]
            print(f"{name:42}{rates[0]:7.0f}{rates[1]:7.0f}", flush=True)


if __name__ == "__main__":
    main()
