// SPDX-License-Identifier: BSD-3-Clause
/* weft-info: its options. */
#include <getopt.h>
#include <limits.h>
#include <stdlib.h>

#include "tools/info/check.h"
#include "tools/info/show.h"

#define DEFAULT_SECONDS 20.0
#define FEWEST_SECONDS 0.001
#define MOST_SECONDS 3600.0

static const char usage[] =
	"Usage: weft-info [--check | --settings | --pid PID] [OPTION...]\n"
	"Show the GPUs, paths and devices of this node, which ones weft would\n"
	"use and why, and the settings.\n"
	"\n"
	"  -c, --check      test this node, and give a remedy for each fault;\n"
	"                   under weftrun or srun, every node and every link\n"
	"  -s, --settings   show and check the settings only\n"
	"  -p, --pid PID    show what your running process PID waits for\n"
	"  -j, --json       write one JSON document; not with --pid\n"
	"  -t, --timeout S  give each step of --check S seconds, not 20\n"
	"  -h, --help       show this text\n"
	"  -v, --version    show the version\n"
	"\n"
	"The exit status is 1 if a check failed or no worker can open, 2 for "
	"a\n"
	"bad option, and 3 if --check has only warnings.\n";

static int misuse(const char *why)
{
	fprintf(stderr, "weft-info: %s; see --help\n", why);
	return EXIT_USAGE;
}

static int run_pid(const char *text)
{
	char *end;
	const long pid = strtol(text, &end, 10);

	if (*end || pid <= 0 || pid > INT_MAX) {
		fprintf(stderr, "weft-info: '%s' is not a process id\n", text);
		return EXIT_USAGE;
	}
	return show_process((pid_t)pid);
}

static int run_check(const char *timeout, bool json)
{
	char *end = "";
	const double limit = timeout ? strtod(timeout, &end) : DEFAULT_SECONDS;

	if (!*end && limit >= FEWEST_SECONDS && limit <= MOST_SECONDS)
		return check(limit, json);
	return misuse("--timeout takes seconds, from 0.001 to 3600");
}

static int run(int argc, char **argv)
{
	static const struct option options[] = {
		{ "check", no_argument, NULL, 'c' },
		{ "settings", no_argument, NULL, 's' },
		{ "pid", required_argument, NULL, 'p' },
		{ "json", no_argument, NULL, 'j' },
		{ "timeout", required_argument, NULL, 't' },
		{ "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'v' },
		{ NULL, 0, NULL, 0 },
	};
	const char *pid = NULL, *timeout = NULL;
	bool checks = false, settings = false, json = false;
	int option;

	while ((option = getopt_long(argc, argv, "csp:jt:hv", options, NULL)) >
	       0) {
		if (option == '?')
			return misuse("bad option");
		if (option == 'h')
			return fputs(usage, stdout) < 0;
		if (option == 'v')
			return printf("weft-info %s\n", weft_version()) < 0;
		checks |= option == 'c';
		settings |= option == 's';
		json |= option == 'j';
		pid = option == 'p' ? optarg : pid;
		timeout = option == 't' ? optarg : timeout;
	}
	if (optind < argc)
		return misuse("it takes options only");
	if (checks + settings + (pid != NULL) > 1)
		return misuse("give only one of --check, --settings and --pid");
	if (timeout && !checks)
		return misuse("--timeout needs --check");
	if (pid)
		return json ? misuse("--pid has no JSON form") : run_pid(pid);
	if (checks)
		return run_check(timeout, json);
	return json ? show_json(settings) : show_text(settings);
}

int main(int argc, char **argv)
{
	const int status = run(argc, argv);

	if (fflush(stdout) || ferror(stdout))
		die("cannot write the report");
	return status;
}
