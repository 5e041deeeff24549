# SPDX-License-Identifier: BSD-3-Clause
# What is installed to be read: the examples.

examplesdir = $(docdir)/examples
dist_examples_DATA = examples/Makefile examples/client.c examples/gpu.c \
	examples/must.h examples/pingpong.c examples/pool.c examples/server.c \
	examples/service.h
