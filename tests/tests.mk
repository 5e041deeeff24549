# SPDX-License-Identifier: BSD-3-Clause
# Test programs. "make test-programs" builds them, and tests/run runs them.

check_PROGRAMS =
check_LTLIBRARIES =

.PHONY: test-programs
test-programs: all
	$(MAKE) $(AM_MAKEFLAGS) $(check_LTLIBRARIES) $(check_PROGRAMS)

if HAVE_MPI
AM_CPPFLAGS += $(MPI_CFLAGS)
check_LTLIBRARIES += tests/mpi/libharness.la
tests_mpi_libharness_la_LIBADD = $(MPI_LIBS)
tests_mpi_libharness_la_CPPFLAGS = $(AM_CPPFLAGS)
tests_mpi_libharness_la_SOURCES = bench/pattern.c \
	tests/mpi/harness.c tests/mpi/harness.h \
	tests/mpi/message.c tests/mpi/message.h \
	tests/mpi/probes.c tests/mpi/probes.h
check_PROGRAMS += tests/mpi/p2p
tests_mpi_p2p_LDADD = tests/mpi/libharness.la
check_PROGRAMS += tests/mpi/modes
tests_mpi_modes_LDADD = tests/mpi/libharness.la
check_PROGRAMS += tests/mpi/matching
tests_mpi_matching_LDADD = tests/mpi/libharness.la
check_PROGRAMS += tests/mpi/probe
tests_mpi_probe_LDADD = tests/mpi/libharness.la
check_PROGRAMS += tests/mpi/cancel
tests_mpi_cancel_LDADD = tests/mpi/libharness.la
check_PROGRAMS += tests/mpi/truncation
tests_mpi_truncation_LDADD = tests/mpi/libharness.la
check_PROGRAMS += tests/mpi/requests
tests_mpi_requests_LDADD = tests/mpi/libharness.la
check_PROGRAMS += tests/mpi/datatypes
tests_mpi_datatypes_LDADD = tests/mpi/libharness.la
check_PROGRAMS += tests/mpi/collectives
tests_mpi_collectives_LDADD = tests/mpi/libharness.la
check_PROGRAMS += tests/mpi/windows
tests_mpi_windows_LDADD = tests/mpi/libharness.la
check_PROGRAMS += tests/mpi/threads
tests_mpi_threads_LDADD = tests/mpi/libharness.la
check_PROGRAMS += tests/mpi/spawn
tests_mpi_spawn_LDADD = tests/mpi/libharness.la
check_PROGRAMS += tests/mpi/huge
tests_mpi_huge_LDADD = tests/mpi/libharness.la

# The same tests with shorter messages, for a lossy network.
light_flags = $(AM_CPPFLAGS) -DLIGHT
check_LTLIBRARIES += tests/mpi/liblight.la
tests_mpi_liblight_la_LIBADD = $(MPI_LIBS)
tests_mpi_liblight_la_CPPFLAGS = $(light_flags)
tests_mpi_liblight_la_SOURCES = $(tests_mpi_libharness_la_SOURCES)
check_PROGRAMS += tests/mpi/light/p2p
tests_mpi_light_p2p_SOURCES = tests/mpi/p2p.c
tests_mpi_light_p2p_CPPFLAGS = $(light_flags)
tests_mpi_light_p2p_LDADD = tests/mpi/liblight.la
check_PROGRAMS += tests/mpi/light/modes
tests_mpi_light_modes_SOURCES = tests/mpi/modes.c
tests_mpi_light_modes_CPPFLAGS = $(light_flags)
tests_mpi_light_modes_LDADD = tests/mpi/liblight.la
check_PROGRAMS += tests/mpi/light/matching
tests_mpi_light_matching_SOURCES = tests/mpi/matching.c
tests_mpi_light_matching_CPPFLAGS = $(light_flags)
tests_mpi_light_matching_LDADD = tests/mpi/liblight.la
check_PROGRAMS += tests/mpi/light/probe
tests_mpi_light_probe_SOURCES = tests/mpi/probe.c
tests_mpi_light_probe_CPPFLAGS = $(light_flags)
tests_mpi_light_probe_LDADD = tests/mpi/liblight.la
check_PROGRAMS += tests/mpi/light/cancel
tests_mpi_light_cancel_SOURCES = tests/mpi/cancel.c
tests_mpi_light_cancel_CPPFLAGS = $(light_flags)
tests_mpi_light_cancel_LDADD = tests/mpi/liblight.la
check_PROGRAMS += tests/mpi/light/truncation
tests_mpi_light_truncation_SOURCES = tests/mpi/truncation.c
tests_mpi_light_truncation_CPPFLAGS = $(light_flags)
tests_mpi_light_truncation_LDADD = tests/mpi/liblight.la
check_PROGRAMS += tests/mpi/light/requests
tests_mpi_light_requests_SOURCES = tests/mpi/requests.c
tests_mpi_light_requests_CPPFLAGS = $(light_flags)
tests_mpi_light_requests_LDADD = tests/mpi/liblight.la
check_PROGRAMS += tests/mpi/light/datatypes
tests_mpi_light_datatypes_SOURCES = tests/mpi/datatypes.c
tests_mpi_light_datatypes_CPPFLAGS = $(light_flags)
tests_mpi_light_datatypes_LDADD = tests/mpi/liblight.la
check_PROGRAMS += tests/mpi/light/collectives
tests_mpi_light_collectives_SOURCES = tests/mpi/collectives.c
tests_mpi_light_collectives_CPPFLAGS = $(light_flags)
tests_mpi_light_collectives_LDADD = tests/mpi/liblight.la
check_PROGRAMS += tests/mpi/light/threads
tests_mpi_light_threads_SOURCES = tests/mpi/threads.c
tests_mpi_light_threads_CPPFLAGS = $(light_flags)
tests_mpi_light_threads_LDADD = tests/mpi/liblight.la

check_PROGRAMS += tests/mpi/faults
tests_mpi_faults_LDADD = tests/mpi/libharness.la
endif

if HAVE_PML
check_PROGRAMS += tests/mpi/guarantees
tests_mpi_guarantees_LDADD = tests/mpi/libharness.la -lopen-pal

# -rpath makes libtool build a module that it does not install.
check_LTLIBRARIES += tests/doubles/stuck_exit.la
tests_doubles_stuck_exit_la_LDFLAGS = -module -avoid-version -rpath $(libdir)
endif

include tests/sim/sim.mk
if HAVE_CMOCKA
include tests/unit/unit.mk
include tests/api/api.mk
endif
