# SPDX-License-Identifier: BSD-3-Clause
# What the tests of weft-info --check need.

check_LTLIBRARIES += tests/doubles/mishap.la
tests_doubles_mishap_la_LDFLAGS = -module -avoid-version -rpath $(libdir)
