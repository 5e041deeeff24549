/* SPDX-License-Identifier: BSD-3-Clause */
/* What /proc says about this process. Each aborts if it cannot tell. */
#ifndef TESTS_SELF_H
#define TESTS_SELF_H

#include <dirent.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A figure in /proc/self/status, such as "VmHWM:". Sizes are in bytes. */
static inline int64_t status_figure(const char *name)
{
	FILE *status = fopen("/proc/self/status", "re");
	char line[256];

	while (status && fgets(line, sizeof(line), status)) {
		if (strncmp(line, name, strlen(name)) != 0)
			continue;
		fclose(status);
		return strtoll(line + strlen(name), NULL, 10) *
		       (strstr(line, " kB") ? 1024 : 1);
	}
	fprintf(stderr, "cannot read %s in /proc/self/status\n", name);
	abort();
}

/* Off by a constant, so only good for comparing. */
static inline int open_descriptors(void)
{
	DIR *fds = opendir("/proc/self/fd");
	int count = 0;

	if (!fds) {
		perror("/proc/self/fd");
		abort();
	}
	while (readdir(fds))
		count++;
	closedir(fds);
	return count;
}

#endif
