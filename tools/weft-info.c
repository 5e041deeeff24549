// SPDX-License-Identifier: BSD-3-Clause
/* weft-info: what weft finds here, or what a running process waits for. */
#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <weft.h>

enum {
	EXIT_USAGE = 2
};

static const char usage[] =
	"Usage: weft-info [OPTION]\n"
	"Show the GPUs, paths and devices of this node, which ones weft would\n"
	"use and why, and the settings.\n"
	"\n"
	"  -s, --settings  show and check the settings only\n"
	"  -p, --pid PID   show what your running process PID waits for\n"
	"  -h, --help      show this text\n"
	"  -v, --version   show the version\n"
	"\n"
	"The exit status is 1 if a worker could not open with these "
	"settings.\n";

static const char gpu_routes[] =
	"long contiguous buffers go from GPU to GPU on one node, and between\n"
	"nodes as each path says below; all others are staged through host\n"
	"memory. WEFT_LOG=info shows the route that a job takes, and why\n"
	"MPI's point-to-point calls take GPU buffers under any Open MPI; its\n"
	"collectives and MPI_Pack only if 'ompi_info --all' shows it built\n"
	"with support for them. If not, MPIX_Query_cuda_support returns 0,\n"
	"and libraries that ask, such as PyTorch, refuse GPU buffers\n";

static int complain(void)
{
	fflush(stdout);
	fprintf(stderr, "weft: error: %s\n", weft_last_error());
	return EXIT_FAILURE;
}

static void print_indented(const char *text)
{
	while (*text) {
		const size_t len = strcspn(text, "\n");

		printf("      %.*s\n", (int)len, text);
		text += len + (text[len] == '\n');
	}
}

/* A path that was passed over has not looked at its devices. */
static void print_alternative(const char *name)
{
	char paths[32];
	const char *const settings[] = { paths, "WEFT_DEVICE=auto",
					 "WEFT_LOG=off", NULL };
	const struct weft_worker_options options = { .size = sizeof(options),
						     .settings = settings };
	struct weft_path_info path = { .size = sizeof(path) };
	struct weft_worker *worker;

	snprintf(paths, sizeof(paths), "WEFT_PATHS=%s", name);
	printf("    with %s:\n", paths);
	if (weft_worker_open(&options, &worker)) {
		print_indented(weft_last_error());
		return;
	}
	for (unsigned int i = 0; !weft_path_info(worker, i, &path); i++)
		if (!strcmp(path.name, name))
			print_indented(path.detail);
	weft_worker_close(worker);
}

static int print_paths(void)
{
	struct weft_path_info path = { .size = sizeof(path) };
	struct weft_worker *worker;

	if (weft_worker_open(NULL, &worker))
		return complain();
	printf("Paths for a job on several nodes, best first\n");
	for (unsigned int i = 0; !weft_path_info(worker, i, &path); i++) {
		printf("  %s: %s\n", path.name,
		       path.in_use ? "in use" : "not in use");
		print_indented(path.detail);
		if (strstr(path.detail, "not needed"))
			print_alternative(path.name);
	}
	printf("\n");
	weft_worker_close(worker);
	return EXIT_SUCCESS;
}

static void print_gpus(void)
{
	char text[4096];
	const int count = weft_gpu_describe(text, sizeof(text));

	printf("GPUs: %s\n", count > 0 ? "in use" : "none in use");
	print_indented(count < 0 ? weft_last_error() : text);
	if (count > 0)
		print_indented(gpu_routes);
	printf("\n");
}

static void print_settings(void)
{
	struct weft_setting_info setting = { .size = sizeof(setting) };

	printf("Settings\n");
	for (unsigned int i = 0; !weft_setting_info(i, &setting); i++) {
		if (setting.value)
			printf("  %s=%s (the default is %s)\n", setting.name,
			       setting.value, setting.default_value);
		else
			printf("  %s=%s\n", setting.name,
			       setting.default_value);
		print_indented(setting.help);
	}
}

static int print_process(const char *text)
{
	char *end;
	const long pid = strtol(text, &end, 10);

	if (*end || pid <= 0 || pid > INT_MAX) {
		fprintf(stderr, "weft-info: '%s' is not a process id\n", text);
		return EXIT_USAGE;
	}
	return weft_process_dump((pid_t)pid, STDOUT_FILENO) ? complain()
							    : EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "settings", no_argument, NULL, 's' },
		{ "pid", required_argument, NULL, 'p' },
		{ "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'v' },
		{ NULL, 0, NULL, 0 },
	};
	const int option = getopt_long(argc, argv, "sp:hv", options, NULL);
	int status = EXIT_SUCCESS;

	if (option == '?' || optind < argc) {
		fputs("weft-info: give at most one option; see --help\n",
		      stderr);
		return EXIT_USAGE;
	}
	if (option == 'h')
		return fputs(usage, stdout) < 0;
	if (option == 'v')
		return printf("weft-info %s\n", weft_version()) < 0;
	if (option == 'p')
		return print_process(optarg);
	if (weft_settings_check())
		return complain();
	if (option != 's') {
		printf("weft %s\n\n", weft_version());
		/* First, so that the paths find the driver loaded. */
		print_gpus();
		status = print_paths();
	}
	print_settings();
	return status;
}
