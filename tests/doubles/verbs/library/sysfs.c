// SPDX-License-Identifier: BSD-3-Clause
/* The files that describe a device, under the folder that hca-run provides. */
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "library.h"

/* Make the folders above the file that @format names, and put its path in
 * @path. */
static void prepare(char path[PATH_MAX], const char *format, va_list args)
{
	const int root = snprintf(path, PATH_MAX, "%s/", hca_folder());

	vsnprintf(path + root, PATH_MAX - root, format, args);
	for (char *end = path + root - 1; end; end = strchr(end + 1, '/')) {
		*end = '\0';
		if (!mkdir(path, 0777))
			chmod(path, 0777);
		*end = '/';
	}
}

void sysfs_link(const char *target, const char *format, ...)
{
	char path[PATH_MAX];
	va_list args;

	va_start(args, format);
	prepare(path, format, args);
	va_end(args);
	REQUIRE(!symlink(target, path) || errno == EEXIST, "cannot make %s: %m",
		path);
}

/* By renaming, since another process may be reading the same file. */
void sysfs_file(const char *line, const char *format, ...)
{
	char path[PATH_MAX], draft[PATH_MAX];
	va_list args;
	int fd;

	va_start(args, format);
	prepare(path, format, args);
	va_end(args);
	snprintf(draft, sizeof(draft), "%s/.draft-XXXXXX", hca_folder());
	fd = mkstemp(draft);
	REQUIRE(fd >= 0 && dprintf(fd, "%s\n", line) > 0 && !fchmod(fd, 0444) &&
			!close(fd) && !rename(draft, path),
		"cannot write %s: %m", path);
}

/* The function's own interface is a member of the bond, which the GIDs name. */
static void place_bond(const struct device *device, const char *folder)
{
	const unsigned int members = device->is.bond;
	char bond[IBV_SYSFS_NAME_MAX + 8], text[256] = "";

	snprintf(bond, sizeof(bond), "bond-%s", device->is.name);
	for (unsigned int i = 0; i < members; i++)
		sprintf(text + strlen(text), "%seth%u", i ? " " : "", i);
	sysfs_file(text, "class/net/%s/bonding/slaves", bond);
	snprintf(text, sizeof(text), "%u", members);
	sysfs_file(text, "class/net/%s/bonding/ad_num_ports", bond);
	snprintf(text, sizeof(text), "../../../class/net/%s", bond);
	sysfs_link(text, "%s/net/eth0/master", device->pci);
	for (int i = 0; i < HCA_GIDS; i++)
		if (device->is.ports[0].gids[i].valid)
			sysfs_file(bond, "%s/ports/1/gid_attrs/ndevs/%d",
				   folder, i);
}

/* As in sysfs: PCI/infiniband/NAME/device leads back to PCI. */
void place(struct device *device)
{
	char folder[128], target[32];

	snprintf(folder, sizeof(folder), "%s/infiniband/%s", device->pci,
		 device->is.name);
	snprintf(device->ibv.ibdev_path, sizeof(device->ibv.ibdev_path),
		 "%s/%s", hca_folder(), folder);
	snprintf(target, sizeof(target), "../../../%s", device->pci);
	sysfs_link(target, "%s/device", folder);
	if (device->is.bond)
		place_bond(device, folder);
}
