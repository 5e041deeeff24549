#!/usr/bin/env python3
# SPDX-License-Identifier: BSD-3-Clause
"""Record the binary interface of libweft, or check it against the record."""
import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

# Bits of abidiff's exit status.
ABIDIFF_FAILED = 1 | 2


def output(*command, **options):
    return subprocess.run(
        command, check=True, text=True, stdout=subprocess.PIPE, **options
    ).stdout


def describe(library, header):
    """The exported functions and their public types, with no path in them."""
    text = output(
        "abidw", "--exported-interfaces-only", "--drop-private-types",
        "--headers-dir", header.parent, "--no-architecture",
        "--no-corpus-path", "--no-comp-dir-path", "--no-elf-needed",
        "--no-show-locs", "--no-parameter-names", "--short-locs",
        "--type-id-style", "hash", library)
    # Without types, abidiff would compare the names alone, and pass.
    if "<data-member" not in text:
        sys.exit(f"{library} has no debug information; build it with -g")
    return text


def constants(header, work):
    """Lines of name and value. Debug information lacks most of them."""
    code = re.sub(r"/\*.*?\*/", "", header.read_text(), flags=re.DOTALL)
    names = re.findall(r"^(?:#define |\t)(WEFT_\w+)[ ,]", code, re.MULTILINE)
    prints = "".join(
        f'printf("{name} %lld\\n", (long long){name});' for name in names)
    output("cc", "-include", "stdio.h", "-include", header, "-xc", "-",
           "-o", work / "constants", input=f"int main(void) {{ {prints} }}")
    return sorted(output(work / "constants").splitlines())


def fields(struct):
    return [field.get("name") for field in struct.iter("var-decl")]


def cut_growth(new, old):
    """Take off what each sized struct has gained at its end.

    A suppression of abidiff's would also hide other changes to a struct that
    has grown.
    """
    recorded = {struct.get("name"): struct for struct in old.iter("class-decl")
                if fields(struct)[:1] == ["size"]}
    for struct in new.iter("class-decl"):
        before = recorded.get(struct.get("name"))
        if before is None:
            continue
        count, bits = len(fields(before)), before.get("size-in-bits")
        gained = struct.findall("data-member")[count:]
        # A field in former padding would read what old programs left there.
        if (gained and fields(struct)[:count] == fields(before) and
                int(gained[0].get("layout-offset-in-bits")) >= int(bits)):
            struct.set("size-in-bits", bits)
            for member in gained:
                struct.remove(member)


def check(types, values, record, work):
    new = ElementTree.fromstring(types)
    cut_growth(new, ElementTree.parse(record / "libweft.abi"))
    ElementTree.ElementTree(new).write(work / "libweft.abi")
    status = subprocess.call(
        ["abidiff", "--no-default-suppression", "--no-added-syms",
         record / "libweft.abi", work / "libweft.abi"])
    if status < 0 or status & ABIDIFF_FAILED:
        sys.exit("abidiff could not compare them")
    lost = set((record / "constants").read_text().splitlines()) - set(values)
    for line in sorted(lost):
        print("constant changed or removed:", line)
    if status or lost:
        sys.exit("this breaks programs built for the recorded interface; undo "
                 "it, or raise the soname and run './dev abi'")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["record", "check"])
    parser.add_argument("library", type=Path, help="built with -g and no LTO")
    parser.add_argument("header", type=Path)
    parser.add_argument("record", type=Path, help="a folder")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        types = describe(args.library, args.header)
        values = constants(args.header, Path(work))
        if args.action == "check":
            check(types, values, args.record, Path(work))
        else:
            (args.record / "libweft.abi").write_text(types)
            (args.record / "constants").write_text("\n".join(values) + "\n")


main()
