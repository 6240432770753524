#!/usr/bin/env python3
"""Fail if a crate's rendered documentation shows an unsafe function or trait.

Reading the documentation, and not the source, also covers what the crate re-exports.
"""

import re
import sys
from pathlib import Path

# What follows these headings is implemented by other crates, for every type.
FOREIGN = re.compile(r'id="(?:synthetic|blanket)-implementations"')
UNSAFE = re.compile(r'unsafe (?:extern "[^"]*" )?(?:fn|trait) \w+')


def unsafe_items(page: Path) -> list[str]:
    own = FOREIGN.split(page.read_text(encoding="utf-8"))[0]
    return UNSAFE.findall(re.sub(r"<[^>]*>", "", own))


def main(folder: Path) -> int:
    pages = sorted(folder.rglob("*.html"))
    if not pages:
        sys.exit(f"{folder} has no documentation")
    found = [f"{page}: {item}" for page in pages for item in unsafe_items(page)]
    print(*found, f"{len(found)} unsafe items in {len(pages)} pages", sep="\n")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
