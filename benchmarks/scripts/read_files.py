from pathlib import Path

FOLDER = Path("spectra").absolute()
FOLDER.mkdir(exist_ok=True)
for number in range(2000):
    (FOLDER / f"{number}.txt").write_text("".join(f"{line * number % 97}\n" for line in range(200)))


def highest(path):
    return max(map(int, path.read_text().split()))


def call(n):
    return highest, FOLDER / f"{n % 2000}.txt"


def answer(n):
    return highest(call(n)[1])
