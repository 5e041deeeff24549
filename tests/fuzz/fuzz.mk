# SPDX-License-Identifier: BSD-3-Clause
# libFuzzer targets. "make fuzzers" builds them, in a tree configured with
#   CC=clang CFLAGS='-O1 -g -fsanitize=address,undefined,fuzzer-no-link
#                    -fno-sanitize-recover=all'
# They need no corpus: each builds valid structure from its input.

fuzz_targets = tests/fuzz/address tests/fuzz/cm tests/fuzz/replay \
	tests/fuzz/ring tests/fuzz/settings tests/fuzz/wire
fuzz_sources = tests/fuzz/fuzz.h tests/fuzz/mutate.c
fuzz_libs = tests/doubles/libdoubles.la libinner.la

EXTRA_PROGRAMS = $(fuzz_targets)
CLEANFILES += $(fuzz_targets)

fuzzers: test-programs
	$(MAKE) $(AM_MAKEFLAGS) AM_LDFLAGS=-fsanitize=fuzzer $(fuzz_targets)

tests_fuzz_address_SOURCES = tests/fuzz/address.c $(fuzz_sources)
tests_fuzz_address_LDADD = $(fuzz_libs)
tests_fuzz_cm_SOURCES = tests/fuzz/cm.c $(fuzz_sources)
tests_fuzz_cm_LDADD = $(fuzz_libs)
tests_fuzz_replay_SOURCES = tests/fuzz/replay.c $(fuzz_sources)
tests_fuzz_replay_LDADD = $(fuzz_libs)
tests_fuzz_ring_SOURCES = tests/fuzz/ring.c $(fuzz_sources)
tests_fuzz_ring_LDADD = $(fuzz_libs)
tests_fuzz_settings_SOURCES = tests/fuzz/settings.c $(fuzz_sources)
tests_fuzz_settings_LDADD = $(fuzz_libs)
tests_fuzz_wire_SOURCES = tests/fuzz/wire.c $(fuzz_sources)
tests_fuzz_wire_LDADD = $(fuzz_libs)
