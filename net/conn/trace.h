/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The trace that WEFT_LOG=debug prints: every record, RDMA read, connection
 * manager's message and path event.
 *
 * It is a table of path operations that logs and then calls the path's own.
 * Without the setting that table is never installed, so the data path holds no
 * test for it.
 */
#ifndef WEFT_NET_CONN_TRACE_H
#define WEFT_NET_CONN_TRACE_H

#include "net/conn/transport.h"

/* Trace all open paths, if the log level asks for it. Return: 0 or -ENOMEM. */
int weft_trace_paths(struct weft_transport *transport);

#endif
