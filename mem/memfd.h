/* SPDX-License-Identifier: BSD-3-Clause */
/* Shared memory with no name, which the kernel frees with its last user. */
#ifndef WEFT_MEM_MEMFD_H
#define WEFT_MEM_MEMFD_H

#include <sys/types.h>

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/types.h>

/*
 * Return: the descriptor of a file of @size bytes that can only grow, or a
 * negative errno. A forked child closes it.
 */
int weft_memfd_create(const char *name, size_t size);

/*
 * Open descriptor @fd of process @pid, which need not be running. That takes
 * the right to read its /proc folder. Unless @expected is NULL, the file must
 * have its device and inode. Return: as above.
 */
int weft_memfd_open(pid_t pid, int fd, const struct stat *expected);

/* Whether its first @size bytes can be mapped with no risk of SIGBUS. */
bool weft_memfd_holds(int fd, uint64_t size);

#endif
