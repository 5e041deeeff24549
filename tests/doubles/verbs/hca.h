/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A strict double of libibverbs, which behaves as an InfiniBand or RoCE HCA.
 *
 *   hca-run COMMAND...
 *     Run it, and all that it starts, on one fabric.
 *   hca-run -e EVENT NAME:PORT [PID]
 *     From inside, change a port for one process or for all. EVENT is down, up,
 *     fatal, lid, pkey, gid or sm; the last four only raise their event.
 *
 * hca-run preloads library/ into the command and itself plays the adapters and
 * the switch (fabric/), so traffic flows while a process computes or is
 * stopped. A breach of the rules prints "hca: breach ...", aborts the process
 * and ends hca-run with status 134. What a correct program can meet, such as a
 * dead peer or a revoked key, fails as it does on hardware.
 *
 * Root's registrations pin their pages with io_uring, and keep them whatever is
 * mapped there later. Another user's are only counted, and follow the address.
 *
 * HCA_FABRIC  names the fabric. A second hca-run with that name joins it.
 * HCA_LOG     a file that gets a line for each queue pair that connects, and
 *             for the bytes that each port moved when its device is closed.
 * HCA_OLD_KERNEL  if set, ibv_fork_init() is needed, as before Linux 5.12.
 * HCA_DEVICES the devices of this process; "hca0" if unset, and none if empty:
 *
 *   fast pci=0000:3b:00.0 speed=200 pkeys=0x7fff,0,0x8012 port state=down;
 *   eth link=roce gids=v1/fe80::1,-,v2/fe80::1,v2/10.0.0.1
 *
 * A semicolon ends a device. Its name comes first, then settings; the word
 * "port" starts its next port. Numbers may be hexadecimal or end in k, m or g.
 *
 * Of a device  Default
 *   pci=                 ibdev_path/device then links to a folder of this name
 *   path=                or ibdev_path itself
 *   inline=    64        bytes
 *   reads=     4         RDMA reads in flight, each way
 *   max_msg=   1m
 *   max_cqe=   65535
 *   max_wr=    8192      of a queue pair
 *   max_srq_wr=8192      0: no shared receive queues
 *   max_qp=    4096      of one process
 *   max_mr=    4096
 *   pin=                 bytes that a process may pin, queues included;
 *                        RLIMIT_MEMLOCK holds too, except for root
 *   dmabuf=    1         takes any descriptor that can be mapped, from its file
 *                        position on; 0: absent
 *   peermem=   0         1: ibv_reg_mr() takes the CUDA double's device memory
 *   atomics=   big       byte order of results: big, host, or none
 *   lag=       0         microseconds until the adapter heeds a post
 * Of a port
 *   link=      ib        or roce
 *   state=     active    or down, init
 *   down_after=          bytes, in and out, after which it goes down
 *   speed=     100       Gb/s: 10, 25, 40, 50, 56, 100, 200 or 400
 *   mtu=       4096
 *   net=       0         ports on different nets have no cable between them
 *   lid=                 by default from the name, so alike in all processes
 *   subnet=    0         the low bits of the prefix; another takes a GRH
 *   grh=       0         1: the port has IBV_QPF_GRH_REQUIRED
 *   pkeys=     0xffff    the table; 0 is an empty slot
 *   gids=                the RoCE table: v1/ADDRESS, v2/ADDRESS, or - for a
 *                        hole. Ends need one version and one /24 or /64
 *   router=    0         1: RoCE v2 leaves the subnet, given hops
 *   arp_loss=  0         percent of connects that fail with ETIMEDOUT
 *   sl=, tclass=         the switch drops what is sent with any other
 *   loss=, dup=, reorder=   percent of the datagrams sent
 */
#ifndef TESTS_DOUBLES_VERBS_HCA_H
#define TESTS_DOUBLES_VERBS_HCA_H

#include <stdint.h>

/* What the kernel would count for this process. */
struct hca_usage {
	int64_t queue_pairs;
	int64_t pinned_bytes;
};

/* Null unless the double is loaded. */
struct hca_usage hca_usage(void) __attribute__((weak));

#endif
