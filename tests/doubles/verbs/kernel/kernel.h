/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The uverbs kernel driver under the real libibverbs and libmlx5. It is linked
 * with library/, whose ibv_* functions are not exported: each command becomes a
 * call of one, so the same rules hold. The exceptions are ibv_fork_init() and
 * ibv_is_fork_initialized(), which stand for an answer by netlink.
 */
#ifndef TESTS_DOUBLES_VERBS_KERNEL_KERNEL_H
#define TESTS_DOUBLES_VERBS_KERNEL_KERNEL_H

#include <rdma/ib_user_verbs.h>
#include <rdma/mlx5-abi.h>
#include <rdma/rdma_user_ioctl_cmds.h>

#include "../library/library.h"

/* An open /dev/infiniband/uverbsN, or a completion channel. */
struct file {
	pid_t pid;
	int fd;
	struct device *device;
	struct ibv_context *context;
	struct ibv_comp_channel *channel;
};

/* The driver's own part of @in and of @out follows the common one. */
typedef int command_handler(struct file *file, const void *in, void *out);

/* files.c */
struct file *add_file(int fd);
struct file *file_of(int fd);

/* devices.c */
/* Make the devices of HCA_DEVICES appear, and no others. */
void publish_devices(void);
/* Return: the device whose node in /dev is @path, or NULL. */
struct device *device_at(const char *path);

/* uverbs.c: Return: 0 or an errno, as do the handlers. */
int obey(struct file *file, const struct ib_uverbs_cmd_hdr *header);
/* Return: the public struct of the object whose handle is @id. */
void *object_at(const struct file *file, uint32_t id);

/* ioctl.c */
int obey_ioctl(struct file *file, struct ib_uverbs_ioctl_hdr *call);

/* queues.c */
command_handler create_channel, create_cq, destroy_cq;
command_handler create_srq, modify_srq, query_srq, destroy_srq;
command_handler create_qp, modify_qp, query_qp, destroy_qp;

#endif
