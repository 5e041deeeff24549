# SPDX-License-Identifier: BSD-3-Clause
# For the tests of the measuring tools.

if HAVE_PML
check_LTLIBRARIES += tests/doubles/garble.la
tests_doubles_garble_la_LIBADD = $(MPI_LIBS)
tests_doubles_garble_la_LDFLAGS = -module -avoid-version -rpath $(libdir)
endif
