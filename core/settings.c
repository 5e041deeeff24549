// SPDX-License-Identifier: BSD-3-Clause
/* The table of settings, and finding a name in it. */
#include "core/settings.h"

#include <ctype.h>
#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>
#include <weft.h>

#include "core/parse.h"
#include "core/sized.h"

#define PREFIX "WEFT_"

const char *const weft_path_names[] = { "self", "shm", "verbs", "ofi", NULL };

static int parse_paths(const char *text, void *out)
{
	*(uint64_t *)out = 0;
	if (!strcasecmp(text, "auto"))
		return 0;
	return weft_parse_set(text, weft_path_names, out);
}

static int parse_level(const char *text, void *out)
{
	static const char *const levels[] = { "off",  "error", "warn",
					      "info", "debug", NULL };

	return weft_parse_choice(text, levels, out);
}

static int parse_gpu(const char *text, void *out)
{
	static const char *const modes[] = { "auto", "staging", "off", NULL };

	return weft_parse_choice(text, modes, out);
}

static int parse_name(const char *text, void *out)
{
	const size_t len = strcasecmp(text, "auto") ? strlen(text) : 0;

	if (len >= WEFT_SETTING_MAX)
		return weft_fail(-EINVAL, "use a name of under %d characters",
				 WEFT_SETTING_MAX);
	memcpy(out, text, len);
	((char *)out)[len] = '\0';
	return 0;
}

static int parse_vni(const char *text, void *out)
{
	*(uint64_t *)out = 0;
	if (strcasecmp(text, "auto") != 0 &&
	    (weft_parse_number(text, UINT16_MAX, out) || !*(uint64_t *)out))
		return weft_fail(-EINVAL, "use auto, or one of SLINGSHOT_VNIS");
	return 0;
}

static int parse_timeout(const char *text, void *out)
{
	const int err = weft_parse_time(text, out);

	if (!err && !*(uint64_t *)out)
		return weft_fail(-EINVAL, "use a time above zero");
	return err;
}

static int parse_service_level(const char *text, void *out)
{
	return weft_parse_number(text, 15, out);
}

static int parse_byte(const char *text, void *out)
{
	return weft_parse_number(text, UINT8_MAX, out);
}

static int parse_gid_index(const char *text, void *out)
{
	*(uint64_t *)out = WEFT_SETTING_AUTO;
	return strcasecmp(text, "auto") ? parse_byte(text, out) : 0;
}

/* The top bit of a P_Key is the membership type; the rest is the partition. */
static int parse_pkey(const char *text, void *out)
{
	uint64_t *pkey = out;

	*pkey = WEFT_SETTING_AUTO;
	if (strcasecmp(text, "auto") != 0 &&
	    (weft_parse_number(text, UINT16_MAX, pkey) || !(*pkey & 0x7fff)))
		return weft_fail(-EINVAL, "use auto, or a partition's key from "
					  "0x8001 to 0xffff, not its index");
	return 0;
}

#define FIELD(name) offsetof(struct weft_settings, name)

static const struct setting {
	const char *name;
	const char *default_value;
	int (*parse)(const char *text, void *out);
	size_t offset;
	const char *help;
} table[] = {
	{ "WEFT_PATHS", "auto", parse_paths, FIELD(paths),
	  "The only paths to use, out of shm, verbs and ofi; self is always "
	  "on" },
	{ "WEFT_DEVICE", "auto", parse_name, FIELD(device),
	  "The verbs ports, up to four, as mlx5_0 or mlx5_0:1,mlx5_1:1; "
	  "without verbs, the libfabric domain" },
	{ "WEFT_OFI_PROVIDER", "auto", parse_name, FIELD(ofi_provider),
	  "The libfabric provider, such as cxi or tcp" },
	{ "WEFT_VNI", "auto", parse_vni, FIELD(vni),
	  "The Slingshot virtual network; auto prefers the job's to the "
	  "step's" },
	{ "WEFT_GPU", "auto", parse_gpu, FIELD(gpu),
	  "How GPU buffers travel: auto; staging, always through host memory; "
	  "or off, which takes all memory for the host's" },
	{ "WEFT_LOG", "warn", parse_level, FIELD(log),
	  "What to print: off, error, warn, info or debug" },
	{ "WEFT_EAGER_LIMIT", "32KiB", weft_parse_size, FIELD(eager_limit),
	  "The longest message sent before its receive is posted; each path "
	  "also caps it at one packet" },
	{ "WEFT_UNEXPECTED_LIMIT", "16MiB", weft_parse_size,
	  FIELD(unexpected_limit),
	  "Unmatched payload that a worker stores before it holds senders "
	  "back" },
	{ "WEFT_CACHE_LIMIT", "16GiB", weft_parse_size, FIELD(cache_limit),
	  "Idle memory that stays registered; 0 turns the cache off" },
	{ "WEFT_CONNECT_TIMEOUT", "300s", parse_timeout, FIELD(connect_timeout),
	  "How long a connection attempt may go unanswered" },
	{ "WEFT_ACK_TIMEOUT", "500ms", parse_timeout, FIELD(ack_timeout),
	  "How long a verbs port waits before it resends; seven in a row "
	  "fail the peer" },
	{ "WEFT_SERVICE_LEVEL", "0", parse_service_level, FIELD(service_level),
	  "The InfiniBand service level, or on RoCE the Ethernet priority" },
	{ "WEFT_TRAFFIC_CLASS", "0", parse_byte, FIELD(traffic_class),
	  "The traffic class of verbs packets; on RoCE v2, four times the "
	  "DSCP" },
	{ "WEFT_PKEY", "auto", parse_pkey, FIELD(pkey),
	  "The InfiniBand partition, by its key, such as 0x8001" },
	{ "WEFT_GID_INDEX", "auto", parse_gid_index, FIELD(gid_index),
	  "The only entry of a verbs port's GID table to use" },
	{ "WEFT_WATCHDOG", "0", weft_parse_time, FIELD(watchdog),
	  "Print what a worker waits for when an operation has waited this "
	  "long; 0 never does" },
};

enum {
	NAME_MAX_BYTES = 40,
	VALUE_MAX_BYTES = 256
};

/* Levenshtein distance, ignoring case. @b is one of our own names. */
static size_t edit_distance(const char *a, size_t a_len, const char *b)
{
	const size_t b_len = strlen(b);
	size_t row[NAME_MAX_BYTES];

	for (size_t j = 0; j <= b_len; j++)
		row[j] = j;
	for (size_t i = 0; i < a_len; i++) {
		size_t diagonal = row[0]++;

		for (size_t j = 1; j <= b_len; j++) {
			const size_t replace =
				diagonal +
				(toupper((unsigned char)a[i]) != b[j - 1]);

			diagonal = row[j];
			row[j] = weft_min(replace,
					  weft_min(row[j], row[j - 1]) + 1);
		}
	}
	return row[b_len];
}

static const struct setting *closest_setting(const char *name, size_t len,
					     size_t *distance)
{
	const struct setting *best = table;

	*distance = SIZE_MAX;
	for (size_t i = 0; i < WEFT_COUNT(table); i++) {
		const size_t d = edit_distance(name, len, table[i].name);

		if (d < *distance) {
			*distance = d;
			best = &table[i];
		}
	}
	return best;
}

static int assign(struct weft_settings *settings, const struct setting *setting,
		  const char *value)
{
	char bare[VALUE_MAX_BYTES];
	int err = weft_parse_strip(value, bare, sizeof(bare));

	if (!err)
		err = setting->parse(*bare ? bare : setting->default_value,
				     (char *)settings + setting->offset);
	if (err)
		return weft_fail(err, "%s=%.80s is not valid: %s",
				 setting->name, value, weft_last_error());
	return 0;
}

int weft_settings_apply(struct weft_settings *settings, const char *entry)
{
	const size_t len = strcspn(entry, "=");
	size_t distance;
	const struct setting *setting = closest_setting(entry, len, &distance);

	if (!distance)
		return assign(settings, setting,
			      entry + len + (entry[len] == '='));
	/*
	 * A name within two edits of a setting is taken for a typing error. Any
	 * other may be a variable of the program's own.
	 */
	return weft_fail(distance <= 2 ? -EINVAL : -ENOENT,
			 "%.*s is not a setting; did you mean %s? weft-info "
			 "lists them all",
			 (int)weft_min(len, 80), entry, setting->name);
}

static bool has_weft_prefix(const char *entry)
{
	return !strncasecmp(entry, PREFIX, strlen(PREFIX));
}

static void warn_of_unknown_names(const struct weft_settings *settings)
{
	static atomic_flag warned = ATOMIC_FLAG_INIT;
	const struct weft_log log = { .level = settings->log };
	struct weft_settings scratch;

	if (atomic_flag_test_and_set(&warned))
		return;
	for (char **entry = environ; entry && *entry; entry++)
		if (has_weft_prefix(*entry) &&
		    weft_settings_apply(&scratch, *entry))
			weft_log(&log, WEFT_LOG_WARN, "%s", weft_last_error());
}

static int load_environment(struct weft_settings *settings)
{
	*settings = (struct weft_settings){ 0 };
	for (size_t i = 0; i < WEFT_COUNT(table); i++)
		assign(settings, &table[i], "");
	for (char **entry = environ; entry && *entry; entry++)
		if (has_weft_prefix(*entry) &&
		    weft_settings_apply(settings, *entry) == -EINVAL)
			return -EINVAL;
	return 0;
}

int weft_settings_load(struct weft_settings *settings,
		       const char *const *overrides)
{
	if (load_environment(settings))
		return -EINVAL;
	for (; overrides && *overrides; overrides++)
		if (weft_settings_apply(settings, *overrides))
			return -EINVAL;
	warn_of_unknown_names(settings);
	return 0;
}

int weft_settings_check(void)
{
	struct weft_settings settings;

	return load_environment(&settings);
}

static const char *value_of(const char *name)
{
	const size_t len = strlen(name);
	const char *value = NULL;

	for (char **entry = environ; entry && *entry; entry++)
		if (!strncasecmp(*entry, name, len) && (*entry)[len] == '=')
			value = *entry + len + 1;
	return value;
}

int weft_setting_info(unsigned int index, struct weft_setting_info *info)
{
	struct weft_setting_info ours;

	if (index >= WEFT_COUNT(table))
		return weft_fail(-ENOENT, "there is no setting %u", index);
	ours = (struct weft_setting_info){
		.name = table[index].name,
		.value = value_of(table[index].name),
		.default_value = table[index].default_value,
		.help = table[index].help,
	};
	return weft_sized_write(info, &ours, sizeof(ours));
}
