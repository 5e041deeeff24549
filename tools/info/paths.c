// SPDX-License-Identifier: BSD-3-Clause
/* Checking each path: its device, and transfers between two processes. */
#include <stdlib.h>
#include <string.h>

#include "tools/info/advice.h"
#include "tools/info/node.h"

#define STAGED "GPU buffers are staged through host memory: "

/* Return: the fact's value, valid until the next call, or NULL. */
static const char *path_fact(const struct path_state *path, const char *name)
{
	static char value[sizeof(path->facts)];
	const size_t len = strlen(name);

	for (const char *at = path->facts; *at;) {
		const size_t line = strcspn(at, "\n");

		if (!strncmp(at, name, len) && at[len] == '=') {
			SET_TEXT(value, "%.*s", (int)(line - len - 1),
				 at + len + 1);
			return value;
		}
		at += line + (at[line] == '\n');
	}
	return NULL;
}

static bool path_is(const struct path_state *path, const char *name)
{
	return !strcmp(path->name, name);
}

/*
 * A path that could not open is listed as skipped. Its fault is reported
 * separately, from the library's warning.
 */
static void list_device(struct findings *found, const struct path_state *path)
{
	static const char *const own_checks[] = { "gid", "vni" };
	const char *check = path_is(path, "verbs") ? "port"
			    : path_is(path, "ofi") ? "provider"
						   : "path";
	const char *choice = strstr(path->detail, "chose ");
	struct finding finding = { path->in_use ? OK : SKIPPED, .check = check,
				   .path = path->name };

	if (path->in_use && !path_fact(path, "device"))
		return;
	/*
	 * For ofi, print only the choice: the list before it names every
	 * interface many times.
	 */
	findings_add(found, finding, "%s",
		     choice && path_is(path, "ofi") ? choice : path->detail);
	for (size_t i = 0; i < COUNT(own_checks); i++) {
		finding.check = own_checks[i];
		if (path_fact(path, finding.check))
			findings_add(found, finding, "%s",
				     path_fact(path, finding.check));
	}
}

static bool await_all(struct agent *ends, size_t count)
{
	bool passed = true;

	for (size_t i = 0; i < count; i++)
		passed &= agent_await(&ends[i]);
	return passed;
}

static void run_ends(struct agent *ends, size_t count)
{
	for (size_t i = 0; i < count; i++)
		agent_start(&ends[i]);
	if (!await_all(ends, count))
		return;
	for (size_t i = 0; i < count; i++)
		agent_connect(&ends[i], &ends[count - 1 - i].survey.address);
	if (!await_all(ends, count))
		return;
	for (size_t i = 0; i < count; i++)
		agent_await_connections(&ends[i]);
	if (!await_all(ends, count))
		return;
	for (size_t i = 0; i < count; i++)
		agent_run_trial(&ends[i], 0);
	await_all(ends, count);
}

/*
 * Run a trial between two agents on this node, or one on the self path. Return:
 * the first agent's log. Free it.
 */
static char *run_loopback(const struct agent *model,
			  const struct path_state *path,
			  struct outcome *outcome)
{
	struct agent ends[2] = { *model, *model };
	const size_t count = path_is(path, "self") ? 1 : 2;
	const enum verdict *second = &ends[1].outcome.verdict;
	char *log;

	run_ends(ends, count);
	/*
	 * Report the likelier cause: an end without a GPU, or else the one with
	 * the higher verdict. The other end probably failed because of it.
	 */
	*outcome =
		ends[*second == NO_GPU || (*second > ends[0].outcome.verdict &&
					   ends[0].outcome.verdict != NO_GPU)]
			.outcome;
	SET_TEXT(outcome->path, "%s", path->name);
	log = agent_take_log(&ends[0]);
	for (size_t i = 0; i < count; i++)
		agent_stop(&ends[i]);
	return log;
}

/* Return: whether it passed. */
static bool check_loopback(struct findings *found, const struct agent *model,
			   const struct path_state *path,
			   struct pinning *pinning)
{
	struct outcome outcome;

	free(run_loopback(model, path, &outcome));
	if (outcome.verdict) {
		struct finding finding =
			advise_on_outcome("loopback", &outcome);

		if (outcome.verdict == UNREACHABLE)
			finding.remedy =
				advise_on(FAILURE, outcome.reason).remedy;
		findings_add(found, finding, "%s", outcome.reason);
		return false;
	}
	findings_add(found,
		     FOUND(OK, .check = "loopback", .path = path->name,
			   .speed = outcome.speed),
		     SPEED_FORMAT, outcome.speed.latency_us,
		     outcome.speed.bandwidth_mb_s);
	if (path_fact(path, "rdma")) {
		pinning->tried = true;
		pinning->cached |= outcome.cached;
		pinning->copied |= outcome.copied;
	}
	return true;
}

/*
 * Only a real transfer shows whether a direct route works. If it was staged,
 * the reason is taken from the library's log.
 */
static void check_gpu_direct(struct findings *found, struct agent *model,
			     const struct path_state *path)
{
	struct finding finding = { OK, .check = "gpu-direct",
				   .path = path->name };
	struct outcome outcome;
	const char *why;
	char *log;

	model->gpu = true;
	log = run_loopback(model, path, &outcome);
	why = strstr(log, STAGED);
	why = why ? why + strlen(STAGED) : "no direct route was taken";
	if (outcome.verdict) {
		findings_add(found, advise_on_outcome(finding.check, &outcome),
			     "%s", outcome.reason);
	} else if (*outcome.gpu_route) {
		finding.speed = outcome.speed;
		findings_add(found, finding, "by %s, " SPEED_FORMAT,
			     outcome.gpu_route, outcome.speed.latency_us,
			     outcome.speed.bandwidth_mb_s);
	} else {
		if ((path_is(path, "shm") || path_fact(path, "rdma")) &&
		    !strstr(why, "WEFT_GPU")) {
			finding.grade = WARNING;
			finding.remedy =
				path_is(path, "shm")
					? "let both processes see the GPU, in "
					  "one IPC namespace"
					: "use NVIDIA's open kernel driver or "
					  "load nvidia-peermem; libfabric must "
					  "be built with CUDA";
		}
		findings_add(found, finding, "staged through host memory: %.*s",
			     (int)strcspn(why, "\n"), why);
	}
	free(log);
}

/*
 * The value may have any letter case, white space and quotes. It is valid, so
 * look for the parts that only the ways to say "off" contain.
 */
static bool gpus_are_off(void)
{
	static const char *const parts[] = { "f", "no", "nev", "dis", "0" };
	const char *value = setting_value("WEFT_GPU");

	if (!value || strcasestr(value, "default"))
		return false;
	for (size_t i = 0; i < COUNT(parts); i++)
		if (strcasestr(value, parts[i]))
			return true;
	return false;
}

/*
 * Return: the WEFT_PATHS value with which to test path @index. WEFT_PATHS
 * cannot name self, which is always on, so self gets the next path in use.
 */
static const char *paths_setting_for(const struct survey *survey,
				     uint32_t index)
{
	for (uint32_t i = index; i < survey->path_count; i++)
		if (survey->paths[i].in_use &&
		    !path_is(&survey->paths[i], "self"))
			return survey->paths[i].name;
	return NULL;
}

static void check_transfers(struct findings *found, const struct agent *agent,
			    struct pinning *pinning)
{
	const struct survey *survey = &agent->survey;
	const bool gpus = survey->gpu_count > 0 && !gpus_are_off();
	bool device_taken = false;

	for (uint32_t i = 0; i < survey->path_count; i++) {
		const struct path_state *path = &survey->paths[i];
		struct agent model = { .limit = agent->limit,
				       .path = paths_setting_for(survey, i),
				       .any_device = device_taken };

		if (!path->in_use)
			continue;
		if (check_loopback(found, &model, path, pinning) && gpus &&
		    !path_is(path, "self"))
			check_gpu_direct(found, &model, path);
		device_taken |= path_fact(path, "device") != NULL;
	}
	if (!gpus)
		findings_add(found, FOUND(SKIPPED, .check = "gpu-direct"), "%s",
			     survey->gpu_count > 0 ? "WEFT_GPU is off"
						   : survey->gpus);
}

void check_paths(struct findings *found, struct agent *agent,
		 struct pinning *pinning)
{
	const struct survey *survey = &agent->survey;
	const struct outcome *outcome = &agent->outcome;
	bool opened;
	char *log;

	agent_start(agent);
	opened = agent_await(agent);
	for (uint32_t i = 0; i < survey->path_count; i++) {
		list_device(found, &survey->paths[i]);
		pinning->needed |= path_fact(&survey->paths[i], "rdma") != NULL;
	}
	log = agent_take_log(agent);
	advise_on_log(found, log, !pinning->needed);
	free(log);
	if (opened)
		check_transfers(found, agent, pinning);
	else
		findings_add(found,
			     outcome->verdict == STUCK
				     ? advise_on_outcome("path", outcome)
				     : advise_on(FAILURE, outcome->reason),
			     "no worker opens: %s", outcome->reason);
}
