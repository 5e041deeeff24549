# SPDX-License-Identifier: BSD-3-Clause
# Tests with GPU buffers. They open libcuda.so.1, the real one or the double.

include tests/doubles/cuda/cuda.mk

gpu_cppflags = $(AM_CPPFLAGS) $(CUDA_CFLAGS)

check_LTLIBRARIES += tests/gpu/libdevice.la
tests_gpu_libdevice_la_CPPFLAGS = $(gpu_cppflags)
tests_gpu_libdevice_la_SOURCES = tests/gpu/device.c tests/gpu/device.h

if HAVE_CMOCKA
check_PROGRAMS += tests/gpu/driver
tests_gpu_driver_CPPFLAGS = $(gpu_cppflags)
tests_gpu_driver_LDADD = tests/gpu/libdevice.la tests/api/libprocess.la
tests_gpu_driver_LDFLAGS = -no-install
endif
