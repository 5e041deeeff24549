# shellcheck shell=bash
# SPDX-License-Identifier: BSD-3-Clause
# Error reporting for the scripts that run on the host.

# As in env(1) and timeout(1), this status blames the wrapper, not the command.
readonly LAB_FAILED=125

say() {
	printf 'lab: %s\n' "$*" >&2
}

die() {
	say "$@"
	exit "$LAB_FAILED"
}

# need PROGRAM PACKAGE
need() {
	PATH=$PATH:/usr/sbin:/sbin command -v "$1" >/dev/null ||
		die "$1 is missing; install the package $2"
}
