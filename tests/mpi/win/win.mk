# SPDX-License-Identifier: BSD-3-Clause
# The tests of MPI windows.

if HAVE_MPI
check_LTLIBRARIES += tests/mpi/win/libmodel.la
tests_mpi_win_libmodel_la_CPPFLAGS = $(AM_CPPFLAGS)
tests_mpi_win_libmodel_la_SOURCES = tests/mpi/shape.c \
	tests/mpi/win/access.c tests/mpi/win/access.h \
	tests/mpi/win/element.c tests/mpi/win/element.h \
	tests/mpi/win/epoch.h tests/mpi/win/plan.c tests/mpi/win/play.c \
	tests/mpi/win/spread.c tests/mpi/win/spread.h

check_PROGRAMS += tests/mpi/win/random tests/mpi/win/operations
tests_mpi_win_random_LDADD = tests/mpi/win/libmodel.la $(LDADD)
tests_mpi_win_operations_LDADD = tests/mpi/win/libmodel.la $(LDADD)
check_PROGRAMS += tests/mpi/win/atomics tests/mpi/win/errors \
	tests/mpi/win/locks tests/mpi/win/progress tests/mpi/win/scale
endif
