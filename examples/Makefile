# SPDX-License-Identifier: BSD-3-Clause
# Copy this folder and run "make", or "make gpu" where there is CUDA. If weft
# is not in a system folder, set PKG_CONFIG_PATH=PREFIX/lib/pkgconfig.

CFLAGS ?= -O2 -g -Wall
MPICC ?= mpicc
CUDA_HOME ?= /usr/local/cuda

WEFT = $(shell pkg-config --cflags --libs weft)
LIBEVENT = $(shell pkg-config --cflags --libs libevent_core)
CUDA = -I$(CUDA_HOME)/include -L$(CUDA_HOME)/lib64/stubs -lcuda

all: pingpong server client pool

pingpong: pingpong.c must.h
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $< $(WEFT)

server: server.c must.h service.h
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $< $(WEFT) $(LIBEVENT)

client: client.c must.h service.h
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $< $(WEFT)

pool: pool.c
	$(MPICC) $(CFLAGS) $(LDFLAGS) -o $@ $<

gpu: gpu.c
	$(MPICC) $(CFLAGS) $(LDFLAGS) -o $@ $< $(CUDA)

clean:
	$(RM) pingpong server client pool gpu

.PHONY: all clean
