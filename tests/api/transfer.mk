# SPDX-License-Identifier: BSD-3-Clause
# What tests/suites/ports.sh drives.

check_PROGRAMS += tests/api/transfer
tests_api_transfer_SOURCES = tests/api/transfer.c bench/pattern.c
tests_api_transfer_CPPFLAGS = $(AM_CPPFLAGS)
tests_api_transfer_LDADD = libweft.la
