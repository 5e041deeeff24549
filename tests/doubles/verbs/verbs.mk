# SPDX-License-Identifier: BSD-3-Clause
# The strict double of libibverbs; see hca.h.

hca_flags = $(AM_CPPFLAGS) $(VERBS_CFLAGS)
hca_shared = \
	tests/doubles/verbs/control.c \
	tests/doubles/verbs/hca.h \
	tests/doubles/verbs/protocol.c \
	tests/doubles/verbs/protocol.h \
	tests/doubles/verbs/rules.c
hca_library = $(hca_shared) \
	tests/doubles/verbs/library/context.c \
	tests/doubles/verbs/library/describe.c \
	tests/doubles/verbs/library/events.c \
	tests/doubles/verbs/library/library.h \
	tests/doubles/verbs/library/memory.c \
	tests/doubles/verbs/library/post.c \
	tests/doubles/verbs/library/qp.c \
	tests/doubles/verbs/library/query.c \
	tests/doubles/verbs/library/queues.c \
	tests/doubles/verbs/library/sysfs.c
hca_calls = hca_(usage|inject|count|settle)
hca_module = -module -avoid-version -rpath $(libdir)

check_LTLIBRARIES += tests/doubles/verbs/hca.la
tests_doubles_verbs_hca_la_CPPFLAGS = $(hca_flags)
tests_doubles_verbs_hca_la_LDFLAGS = $(hca_module) \
	-export-symbols-regex '^(_?ibv_|$(hca_calls))'
tests_doubles_verbs_hca_la_SOURCES = $(hca_library)

check_LTLIBRARIES += tests/doubles/verbs/mlx5.la
tests_doubles_verbs_mlx5_la_CPPFLAGS = $(hca_flags)
tests_doubles_verbs_mlx5_la_LDFLAGS = $(hca_module) -export-symbols-regex \
	'^(socket|stat|open|ioctl|write|close|ibv_.*fork_.*|$(hca_calls))$$'
tests_doubles_verbs_mlx5_la_SOURCES = $(hca_library) \
	tests/doubles/verbs/kernel/devices.c \
	tests/doubles/verbs/kernel/files.c \
	tests/doubles/verbs/kernel/ioctl.c \
	tests/doubles/verbs/kernel/kernel.h \
	tests/doubles/verbs/kernel/queues.c \
	tests/doubles/verbs/kernel/uverbs.c

check_PROGRAMS += tests/doubles/verbs/hca-run
tests_doubles_verbs_hca_run_CPPFLAGS = $(hca_flags) \
	-DLIBRARY_PATH='"$(abs_builddir)/tests/doubles/verbs/.libs"'
EXTRA_tests_doubles_verbs_hca_run_DEPENDENCIES = tests/doubles/verbs/hca.la \
	tests/doubles/verbs/mlx5.la
tests_doubles_verbs_hca_run_SOURCES = $(hca_shared) \
	tests/doubles/verbs/fabric/card.c \
	tests/doubles/verbs/fabric/commands.c \
	tests/doubles/verbs/fabric/complete.c \
	tests/doubles/verbs/fabric/cqe.c \
	tests/doubles/verbs/fabric/dma.c \
	tests/doubles/verbs/fabric/doorbell.c \
	tests/doubles/verbs/fabric/events.c \
	tests/doubles/verbs/fabric/fabric.h \
	tests/doubles/verbs/fabric/fault.c \
	tests/doubles/verbs/fabric/main.c \
	tests/doubles/verbs/fabric/mlx5.h \
	tests/doubles/verbs/fabric/rc.c \
	tests/doubles/verbs/fabric/route.c \
	tests/doubles/verbs/fabric/ud.c \
	tests/doubles/verbs/fabric/wqe.c

if HAVE_CMOCKA
hca_rig = tests/doubles/verbs/selftest/rig.c tests/doubles/verbs/selftest/rig.h \
	tests/doubles/verbs/selftest/extended.c

check_PROGRAMS += tests/doubles/verbs/selftest/behaviour
tests_doubles_verbs_selftest_behaviour_CPPFLAGS = $(hca_flags)
tests_doubles_verbs_selftest_behaviour_LDADD = tests/api/libprocess.la \
	$(VERBS_LIBS)
tests_doubles_verbs_selftest_behaviour_SOURCES = $(hca_rig) \
	tests/doubles/verbs/selftest/behaviour.c \
	tests/doubles/verbs/selftest/queues.c \
	tests/doubles/verbs/selftest/scale.c

check_PROGRAMS += tests/doubles/verbs/selftest/breaches
tests_doubles_verbs_selftest_breaches_CPPFLAGS = $(hca_flags)
tests_doubles_verbs_selftest_breaches_LDADD = tests/api/libprocess.la \
	$(VERBS_LIBS)
tests_doubles_verbs_selftest_breaches_SOURCES = $(hca_rig) \
	tests/doubles/verbs/selftest/breaches.c

check_PROGRAMS += tests/api/connections tests/api/limits tests/api/rdma
tests_api_connections_LDADD = $(api_libs)
tests_api_limits_LDADD = $(api_libs)
tests_api_rdma_CPPFLAGS = $(hca_flags)
tests_api_rdma_LDADD = $(api_libs)
tests_api_rdma_LDFLAGS = -export-dynamic
tests_api_rdma_SOURCES = tests/api/rdma.c tests/api/rdma.h \
	tests/api/rdma-faults.c
endif
