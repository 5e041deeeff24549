// SPDX-License-Identifier: BSD-3-Clause
/* Showing what weft finds here, or what a running process waits for. */
#include "tools/info/show.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <weft.h>

#include "tools/info/json.h"

enum {
	INDENT = 6
};

static const char gpu_routes[] =
	"long contiguous buffers go from GPU to GPU on one node, and between\n"
	"nodes as each path says below; all others are staged through host\n"
	"memory. WEFT_LOG=info shows the route that a job takes, and why\n"
	"MPI's point-to-point calls take GPU buffers under any Open MPI; its\n"
	"collectives and MPI_Pack only if 'ompi_info --all' shows it built\n"
	"with support for them. If not, MPIX_Query_cuda_support returns 0,\n"
	"and libraries that ask, such as PyTorch, refuse GPU buffers\n";

static int print_last_error(void)
{
	fflush(stdout);
	fprintf(stderr, "weft: error: %s\n", weft_last_error());
	return EXIT_FAILURE;
}

static void print_indented(const char *text)
{
	if (!*text)
		return;
	printf("%*s", INDENT, "");
	print_hanging(INDENT, text);
}

/*
 * A path that was not needed has not probed its devices. Open a worker on that
 * path alone, to show what it would find.
 */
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
		return print_last_error();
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

int show_text(bool settings_only)
{
	int status = EXIT_SUCCESS;

	if (weft_settings_check())
		return print_last_error();
	if (!settings_only) {
		printf("weft %s\n\n", weft_version());
		/*
		 * Loads the GPU driver, which the paths check for as they open.
		 */
		print_gpus();
		status = print_paths();
	}
	print_settings();
	return status;
}

static int write_error(void)
{
	json_string("error", weft_last_error());
	return EXIT_FAILURE;
}

static void write_facts(const char *facts)
{
	char *const copy = must(strdup(facts));
	char *rest = copy;

	json_open("facts", '{');
	for (const char *name; (name = strsep(&rest, "=")) && rest;)
		json_string(name, strsep(&rest, "\n"));
	json_close('}');
	free(copy);
}

static int write_paths(void)
{
	struct weft_path_info path = { .size = sizeof(path) };
	struct weft_worker *worker;

	if (weft_worker_open(NULL, &worker))
		return write_error();
	json_open("paths", '[');
	for (unsigned int i = 0; !weft_path_info(worker, i, &path); i++) {
		json_open(NULL, '{');
		json_string("name", path.name);
		json_bool("in_use", path.in_use);
		write_facts(path.facts);
		json_string("detail", path.detail);
		json_close('}');
	}
	json_close(']');
	weft_worker_close(worker);
	return EXIT_SUCCESS;
}

static void write_gpus(void)
{
	char text[4096];
	const int count = weft_gpu_describe(text, sizeof(text));

	json_open("gpus", '{');
	json_number("count", count > 0 ? count : 0);
	json_string("detail", count < 0 ? weft_last_error() : text);
	json_close('}');
}

static void write_settings(void)
{
	struct weft_setting_info setting = { .size = sizeof(setting) };

	json_open("settings", '[');
	for (unsigned int i = 0; !weft_setting_info(i, &setting); i++) {
		json_open(NULL, '{');
		json_string("name", setting.name);
		json_string("value", setting.value);
		json_string("default", setting.default_value);
		json_string("help", setting.help);
		json_close('}');
	}
	json_close(']');
}

int show_json(bool settings_only)
{
	int status = EXIT_SUCCESS;

	json_begin();
	if (weft_settings_check()) {
		status = write_error();
	} else if (!settings_only) {
		write_gpus();
		status = write_paths();
	}
	write_settings();
	json_close('}');
	return status;
}

int show_process(pid_t pid)
{
	return weft_process_dump(pid, STDOUT_FILENO) ? print_last_error()
						     : EXIT_SUCCESS;
}
