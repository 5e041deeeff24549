# SPDX-License-Identifier: BSD-3-Clause
# Unit tests: each program is one cmocka group.

check_LTLIBRARIES += tests/doubles/libdoubles.la
tests_doubles_libdoubles_la_SOURCES = \
	tests/doubles/env.c tests/doubles/env.h \
	tests/doubles/gpu.c tests/doubles/gpu.h \
	tests/doubles/puppet.c tests/doubles/puppet.h

AM_CPPFLAGS += $(CMOCKA_CFLAGS)
unit_libs = tests/doubles/libdoubles.la libinner.la $(CMOCKA_LIBS)

check_PROGRAMS += tests/unit/buffer
tests_unit_buffer_SOURCES = tests/unit/buffer.c tests/unit/unit.h
tests_unit_buffer_LDADD = $(unit_libs)
tests_unit_buffer_LDFLAGS = -no-install

check_PROGRAMS += tests/unit/cache
tests_unit_cache_SOURCES = tests/unit/cache.c tests/unit/unit.h
tests_unit_cache_LDADD = $(unit_libs)
tests_unit_cache_LDFLAGS = -no-install

check_PROGRAMS += tests/unit/codec
tests_unit_codec_SOURCES = tests/unit/codec.c tests/unit/unit.h
tests_unit_codec_LDADD = $(unit_libs)
tests_unit_codec_LDFLAGS = -no-install

check_PROGRAMS += tests/unit/containers
tests_unit_containers_SOURCES = tests/unit/containers.c tests/unit/unit.h
tests_unit_containers_LDADD = $(unit_libs)
tests_unit_containers_LDFLAGS = -no-install

check_PROGRAMS += tests/unit/guard
tests_unit_guard_SOURCES = tests/unit/guard.c tests/unit/unit.h
tests_unit_guard_LDADD = $(unit_libs)
tests_unit_guard_LDFLAGS = -no-install

check_PROGRAMS += tests/unit/machine
tests_unit_machine_SOURCES = tests/unit/machine.c tests/unit/unit.h
tests_unit_machine_LDADD = $(unit_libs)
tests_unit_machine_LDFLAGS = -no-install

check_PROGRAMS += tests/unit/match
tests_unit_match_SOURCES = tests/unit/match.c tests/unit/unit.h
tests_unit_match_LDADD = $(unit_libs)
tests_unit_match_LDFLAGS = -no-install

check_PROGRAMS += tests/unit/ring
tests_unit_ring_SOURCES = tests/unit/ring.c tests/unit/unit.h
tests_unit_ring_LDADD = $(unit_libs)
tests_unit_ring_LDFLAGS = -no-install

check_PROGRAMS += tests/unit/settings
tests_unit_settings_SOURCES = tests/unit/settings.c tests/unit/unit.h
tests_unit_settings_CPPFLAGS = $(AM_CPPFLAGS) -DSOURCE_DIR='"$(abs_srcdir)"'
tests_unit_settings_LDADD = $(unit_libs)
tests_unit_settings_LDFLAGS = -no-install

check_PROGRAMS += tests/unit/sized
tests_unit_sized_SOURCES = tests/unit/sized.c tests/unit/unit.h
tests_unit_sized_LDADD = $(unit_libs)
tests_unit_sized_LDFLAGS = -no-install

check_PROGRAMS += tests/unit/stage
tests_unit_stage_SOURCES = tests/unit/stage.c tests/unit/unit.h
tests_unit_stage_LDADD = $(unit_libs)
tests_unit_stage_LDFLAGS = -no-install

if HAVE_HWLOC
check_PROGRAMS += tests/unit/near
tests_unit_near_SOURCES = tests/unit/near.c tests/unit/unit.h
tests_unit_near_CPPFLAGS = $(AM_CPPFLAGS) -DSOURCE_DIR='"$(abs_srcdir)"'
tests_unit_near_LDADD = $(unit_libs)
tests_unit_near_LDFLAGS = -no-install
endif

if HAVE_OFI
check_PROGRAMS += tests/unit/reorder
tests_unit_reorder_SOURCES = tests/unit/reorder.c tests/unit/unit.h
tests_unit_reorder_CPPFLAGS = $(AM_CPPFLAGS) $(OFI_CFLAGS)
tests_unit_reorder_LDADD = $(unit_libs)
tests_unit_reorder_LDFLAGS = -no-install
endif

if HAVE_VERBS
check_PROGRAMS += tests/unit/route
tests_unit_route_SOURCES = tests/unit/route.c tests/unit/unit.h
tests_unit_route_CPPFLAGS = $(AM_CPPFLAGS) $(VERBS_CFLAGS)
tests_unit_route_LDADD = $(unit_libs)
tests_unit_route_LDFLAGS = -no-install
endif

include tests/fuzz/fuzz.mk
