# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash disable=SC2034 # for the scripts that source it

# With no domain, Open MPI's daemon crashes on a host that has only loopback.
readonly CHROOT_HOST=debian13.test

say() {
	printf 'chroot: %s\n' "$*" >&2
}

# As in chroot(1), this status blames the wrapper and not the command.
die() {
	say "$@"
	exit 125
}
