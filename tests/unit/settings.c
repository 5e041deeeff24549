// SPDX-License-Identifier: BSD-3-Clause
/* Settings, the parsers of their values, and their page in the docs. */
#include "core/settings.h"

#include <stdio.h>
#include <unistd.h>

#include "core/parse.h"
#include "tests/unit/unit.h"

struct sample {
	const char *text;
	uint64_t value;
};

static struct weft_settings settings;

static int load(const char *entry)
{
	const char *const overrides[] = { entry, NULL };

	return weft_settings_load(&settings, overrides);
}

/* Each test has an environment of its own, whatever the caller's holds. */
static void set_environment(char *entry)
{
	static char *entries[2];

	entries[0] = entry;
	environ = entries;
}

static int begin(void **state UNUSED)
{
	set_environment(NULL);
	return 0;
}

static void defaults(void **state UNUSED)
{
	assert_int_equal(load(NULL), 0);
	assert_int_equal(settings.paths, 0);
	assert_string_equal(settings.device, "");
	assert_string_equal(settings.ofi_provider, "");
	assert_int_equal(settings.log, WEFT_LOG_WARN);
	assert_int_equal(settings.connect_timeout, 300 * WEFT_SECOND);
	assert_int_equal(settings.watchdog, 0);
}

static void every_default_is_a_good_value(void **state UNUSED)
{
	struct weft_setting_info info = { .size = sizeof(info) };
	struct weft_settings plain;
	char entry[128];

	assert_int_equal(weft_settings_load(&plain, NULL), 0);
	for (unsigned int i = 0; !weft_setting_info(i, &info); i++) {
		snprintf(entry, sizeof(entry), "%s=%s", info.name,
			 info.default_value);
		assert_int_equal(load(entry), 0);
		assert_memory_equal(&settings, &plain, sizeof(plain));
	}
}

static void check_samples(int (*parse)(const char *, void *),
			  const struct sample *good)
{
	for (; good->text; good++) {
		uint64_t value = 99;

		assert_int_equal(parse(good->text, &value), 0);
		assert_int_equal(value, good->value);
	}
}

static void sizes(void **state UNUSED)
{
	static const struct sample good[] = {
		{ "0", 0 },	     { "4096", 4096 },
		{ "010", 10 },	     { "7B", 7 },
		{ "64k", 65536 },    { "64KB", 65536 },
		{ "1MiB", 1 << 20 }, { "1.5m", 3 << 19 },
		{ ".5kib", 512 },    { "16GiB", UINT64_C(16) << 30 },
		{ NULL, 0 },
	};

	check_samples(weft_parse_size, good);
}

static void numbers(void **state UNUSED)
{
	assert_int_equal(load("WEFT_TRAFFIC_CLASS=010"), 0);
	assert_int_equal(settings.traffic_class, 10);
	assert_int_equal(settings.pkey, WEFT_SETTING_AUTO);
	assert_int_equal(settings.gid_index, WEFT_SETTING_AUTO);
	assert_int_equal(load("WEFT_PKEY=0XFfff"), 0);
	assert_int_equal(settings.pkey, 0xffff);
	assert_int_equal(load("WEFT_GID_INDEX=0"), 0);
	assert_int_equal(settings.gid_index, 0);
}

static void times(void **state UNUSED)
{
	static const struct sample good[] = {
		{ "30", 30 * WEFT_SECOND },
		{ "0.3s", 300 * WEFT_MS },
		{ "1.001S", 1001 * WEFT_MS },
		{ "250ms", 250 * WEFT_MS },
		{ "2MIN", 120 * WEFT_SECOND },
		{ "1h", 3600 * WEFT_SECOND },
		{ NULL, 0 },
	};

	check_samples(weft_parse_time, good);
}

static void bad_numbers_store_nothing(void **state UNUSED)
{
	static const char *const bad[] = {
		"",	   ".",	  "k",	 "s",	"-1",	"+1",	"1.2.3",
		"1e",	   "0x",  "1,5", "1k2", "1m30", "1s1m", "5:00",
		"1:2:3:4", "nan", "1kk", "1ss", "e3",
	};
	uint64_t value = 99;

	for (size_t i = 0; i < WEFT_COUNT(bad); i++) {
		assert_int_equal(weft_parse_size(bad[i], &value), -EINVAL);
		assert_int_equal(weft_parse_time(bad[i], &value), -EINVAL);
	}
	assert_int_equal(value, 99);
}

static void values_mean_what_their_writer_meant(void **state UNUSED)
{
	static const char *const same[][3] = {
		{ "CACHE_LIMIT", "1024g", "1T|1 TiB|1tb|1Ti|0x10000000000" },
		{ "CACHE_LIMIT", "0", "off|No|false|disabled|'0'" },
		{ "CACHE_LIMIT", "unlimited",
		  "none|INF|infinity|no "
		  "limit|18446744073709551615|17179869184g|1e999" },
		{ "UNEXPECTED_LIMIT", "1000000",
		  "1e6|1E+6|1000000 bytes|0.1e7" },
		{ "EAGER_LIMIT", "8192", "\"8k\"|'8 KB'\r|8k\r\n|\"'8Ki'\"" },
		{ "EAGER_LIMIT", "", "default|\"\"|\r" },
		{ "CONNECT_TIMEOUT", "600",
		  "10m|10 minutes|6e2|0:10:00|9m60s" },
		{ "CONNECT_TIMEOUT", "7200", "2 hours|2hr|02:00:00|1h 60min" },
		{ "CONNECT_TIMEOUT", "30", "30sec|30 Seconds|30000msec" },
		{ "CONNECT_TIMEOUT", "24h", "1d|1 day" },
		{ "CONNECT_TIMEOUT", "never",
		  "inf|none|off|unlimited|9999999h" },
		{ "ACK_TIMEOUT", "0.5ms",
		  "500us|500 usec|500\u00b5s|5e-4|500000ns" },
		{ "WATCHDOG", "0", "never|off|no|false|none|inf" },
		{ "SLEEP_AFTER", "never",
		  "forever|For ever|inf|off|unlimited" },
		{ "SLEEP_AFTER", "auto", "AUTO|default" },
		{ "BACKGROUND", "off", "0|no|False|disabled" },
		{ "BACKGROUND", "on", "1|yes|true|auto|default" },
		{ "LOG", "warn", "warning|WARNINGS|\"warn\"" },
		{ "LOG", "off", "none|no|0|false|quiet" },
		{ "GPU", "off", "no|0|false|none" },
		{ "GPU", "auto", "on|yes|1|true" },
		{ "PATHS", "shm,ofi", "\"shm, ofi\"|sm,libfabric" },
		{ "PATHS", "^ofi,verbs", "^verbs,^ofi|'^ OFI, verbs'" },
		{ "DEVICE", "mlx5_0:1", "\"mlx5_0:1\"\r" },
	};
	char entry[128];

	for (size_t i = 0; i < WEFT_COUNT(same); i++) {
		struct weft_settings clean;

		snprintf(entry, sizeof(entry), "WEFT_%s=%s", same[i][0],
			 same[i][1]);
		assert_int_equal(load(entry), 0);
		clean = settings;
		for (const char *at = same[i][2]; *at; at += *at == '|') {
			const int len = (int)strcspn(at, "|");

			snprintf(entry, sizeof(entry), "WEFT_%s=%.*s",
				 same[i][0], len, at);
			if (load(entry) ||
			    memcmp(&settings, &clean, sizeof(clean)) != 0)
				fail_msg("%s is not %s", entry, same[i][1]);
			at += len;
		}
	}
	assert_int_equal(load("WEFT_CACHE_LIMIT=unlimited"), 0);
	assert_int_equal(settings.cache_limit, WEFT_UNLIMITED);
	assert_int_equal(load("WEFT_ACK_TIMEOUT=never"), 0);
	assert_int_equal(settings.ack_timeout, WEFT_NEVER);
	assert_int_equal(load("WEFT_PATHS=^ofi"), 0);
	assert_int_equal(settings.paths, 0);
	assert_int_equal(settings.barred_paths, 1 << WEFT_PATH_OFI);
}

static void case_and_spaces_do_not_matter(void **state UNUSED)
{
	assert_int_equal(load("weft_Log=\tDeBug \n"), 0);
	assert_int_equal(settings.log, WEFT_LOG_DEBUG);
	assert_int_equal(load("WEFT_EAGER_LIMIT= 2 KiB"), 0);
	assert_int_equal(settings.eager_limit, 2048);
	assert_int_equal(load("WEFT_DEVICE= mlx5_0:1 "), 0);
	assert_string_equal(settings.device, "mlx5_0:1");
	assert_int_equal(load("WEFT_DEVICE=AUTO"), 0);
	assert_string_equal(settings.device, "");
}

static void lists(void **state UNUSED)
{
	static const struct sample good[] = {
		{ "WEFT_PATHS=shm", 1 << WEFT_PATH_SHM },
		{ "WEFT_PATHS=,shm,,shm,", 1 << WEFT_PATH_SHM },
		{ "WEFT_PATHS=OFI, Verbs",
		  1 << WEFT_PATH_OFI | 1 << WEFT_PATH_VERBS },
		{ "WEFT_PATHS=self", 1 << WEFT_PATH_SELF },
		{ "WEFT_PATHS=Auto", 0 },
		{ "WEFT_PATHS=", 0 },
	};

	for (size_t i = 0; i < WEFT_COUNT(good); i++) {
		assert_int_equal(load(good[i].text), 0);
		assert_int_equal(settings.paths, good[i].value);
	}
}

static void errors_list_the_good_values(void **state UNUSED)
{
	static const char *const bad[][2] = {
		{ "WEFT_PATHS=tcp", "shm, verbs, ofi" },
		{ "WEFT_PATHS=sh", "shm, verbs, ofi" },
		{ "WEFT_PATHS=,", "shm, verbs, ofi" },
		{ "WEFT_PATHS=shm verbs", "comma-separated" },
		{ "WEFT_PATHS=shm,^ofi", "those to leave out" },
		{ "WEFT_PATHS=^self", "always on" },
		{ "WEFT_PATHS=^", "shm, verbs, ofi" },
		{ "WEFT_UNEXPECTED_LIMIT=off", "or unlimited" },
		{ "WEFT_LOG=loud", "off, error, warn, info, debug" },
		{ "WEFT_EAGER_LIMIT=big", "64k, 1MiB" },
		{ "WEFT_UNEXPECTED_LIMIT=-1", "64k, 1MiB" },
		{ "WEFT_CACHE_LIMIT=1s", "64k, 1MiB" },
		{ "WEFT_CONNECT_TIMEOUT=1k", "250ms, 1.5s" },
		{ "WEFT_CONNECT_TIMEOUT=0", "above zero" },
		{ "WEFT_ACK_TIMEOUT=0ms", "above zero" },
		{ "WEFT_SERVICE_LEVEL=16", "from 0 to 15" },
		{ "WEFT_SERVICE_LEVEL=auto", "from 0 to 15" },
		{ "WEFT_TRAFFIC_CLASS=0x100", "from 0 to 255" },
		{ "WEFT_TRAFFIC_CLASS=0x", "from 0 to 255" },
		{ "WEFT_GID_INDEX=-0", "from 0 to 255" },
		{ "WEFT_GID_INDEX=1.5", "from 0 to 255" },
		{ "WEFT_PKEY=0", "not its index" },
		{ "WEFT_PKEY=0x8000", "0x8001 to 0xffff" },
		{ "WEFT_PKEY=0x18001", "0x8001 to 0xffff" },
		{ "WEFT_VNI=0", "SLINGSHOT_VNIS" },
		{ "WEFT_VNI=65536", "SLINGSHOT_VNIS" },
		{ "WEFT_WATCHDOG=yes", "250ms, 1.5s" },
	};

	for (size_t i = 0; i < WEFT_COUNT(bad); i++) {
		assert_int_equal(load(bad[i][0]), -EINVAL);
		assert_reason(bad[i][0]);
		assert_reason(bad[i][1]);
	}
}

static void long_values(void **state UNUSED)
{
	char entry[2000] = "WEFT_DEVICE=";
	char *value = entry + strlen(entry);

	memset(value, 'x', WEFT_SETTING_MAX - 1);
	assert_int_equal(load(entry), 0);
	assert_string_equal(settings.device, value);
	memset(value, 'x', WEFT_SETTING_MAX);
	assert_int_equal(load(entry), -EINVAL);
	assert_reason("under 64 characters");
	memset(value, 'x', 1900);
	assert_int_equal(load(entry), -EINVAL);
	assert_reason("characters");
}

static void overrides_beat_the_environment(void **state UNUSED)
{
	struct weft_setting_info info = { .size = sizeof(info) };

	set_environment("weft_paths=shm");
	assert_int_equal(load(NULL), 0);
	assert_int_equal(settings.paths, 1 << WEFT_PATH_SHM);
	assert_int_equal(load("WEFT_PATHS=ofi"), 0);
	assert_int_equal(settings.paths, 1 << WEFT_PATH_OFI);
	assert_int_equal(load("WEFT_PATHS="), 0);
	assert_int_equal(settings.paths, 0);
	assert_int_equal(weft_setting_info(0, &info), 0);
	assert_string_equal(info.value, "shm");
}

static void a_near_miss_is_an_error(void **state UNUSED)
{
	set_environment("WEFT_PATH=shm");
	assert_int_equal(weft_settings_check(), -EINVAL);
	assert_reason("WEFT_PATH is not a setting; did you mean WEFT_PATHS?");
	set_environment("WEFT_DEVCIE=a");
	assert_int_equal(load(NULL), -EINVAL);
	assert_reason("did you mean WEFT_DEVICE?");
}

static void typing_mistakes_are_told_from_module_variables(void **state UNUSED)
{
	static char *const mistakes[] = {
		"WEFT_EAGER_LIMT=1k", "WEFT_PATH=^ofi",	     "WEFT_PATH=tcp",
		"WEFT_PTH=shm",	      "WEFT_LGO=debug",	     "WEFT_LOGS=1",
		"WEFT_GPUS=off",      "WEFT_DEVICES=/dev/x", "WEFT_WATCH_DOG=1",
		"weft_pathz=shm",
	};
	static char *const others[] = {
		"WEFT_LIB=/opt/weft/lib",
		"WEFT_LIB=weft",
		"WEFT_LIB=-lweft",
		"WEFT_DOC=no",
		"WEFT_PATH=/opt/weft",
		"WEFT_PATH=\"~/weft\"",
		"WEFT_PATH=",
		"WEFT_PATH=$HOME",
		"WEFT_LOC=/opt",
		"WEFT_VER=1",
		"WEFT_ABI=1",
		"WEFT_PATCH=0",
		"WEFT_PKG=weft",
		"WEFT_MPI=openmpi",
		"WEFT_CPU=zen4",
		"WEFT_ENV=gnu",
		"WEFT_MOD=weft",
		"WEFT_VERSION=0.1.0",
		"WEFT_INC=-I.",
		"WEFT_BIN=bin",
		"WEFT_SERVICE=x",
		"WEFT_GNU=1",
		"WEFT_KEY=abc",
	};

	for (size_t i = 0; i < WEFT_COUNT(mistakes); i++) {
		set_environment(mistakes[i]);
		if (weft_settings_check() != -EINVAL)
			fail_msg("%s passes", mistakes[i]);
		assert_reason("is not a setting; did you mean");
	}
	for (size_t i = 0; i < WEFT_COUNT(others); i++) {
		set_environment(others[i]);
		if (weft_settings_check())
			fail_msg("%s", weft_last_error());
	}
}

static void a_far_miss_may_be_the_programs(void **state UNUSED)
{
	set_environment("WEFT_PROVIDER=tcp");
	assert_int_equal(weft_settings_check(), 0);
	assert_int_equal(load("WEFT_LOG=off"), 0);
	assert_string_equal(settings.ofi_provider, "");
	set_environment("LEFT_LOG=x");
	assert_int_equal(weft_settings_check(), 0);
	/* An override can only have been meant for us. */
	assert_int_equal(load("WEFT_PROVIDER=tcp"), -EINVAL);
	assert_reason("did you mean WEFT_OFI_PROVIDER?");
}

static void the_docs_list_every_setting(void **state UNUSED)
{
	static char page[16384];
	struct weft_setting_info info = { .size = sizeof(info) };
	FILE *file = fopen(SOURCE_DIR "/docs/settings.md", "re");
	unsigned int count = 0, rows = 0;
	char row[128];

	require(file);
	assert_in_range(fread(page, 1, sizeof(page) - 1, file), 1,
			sizeof(page) - 2);
	fclose(file);
	for (; !weft_setting_info(count, &info); count++) {
		snprintf(row, sizeof(row), "\n| `%s` | `%s` |", info.name,
			 info.default_value);
		assert_contains(page, row);
	}
	for (const char *at = page; (at = strstr(at, "\n| `WEFT_")); at++)
		rows++;
	assert_int_equal(rows, count);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
#define TEST(name) cmocka_unit_test_setup(name, begin)
		TEST(defaults),
		TEST(every_default_is_a_good_value),
		TEST(sizes),
		TEST(numbers),
		TEST(times),
		TEST(bad_numbers_store_nothing),
		TEST(case_and_spaces_do_not_matter),
		TEST(values_mean_what_their_writer_meant),
		TEST(lists),
		TEST(errors_list_the_good_values),
		TEST(long_values),
		TEST(overrides_beat_the_environment),
		TEST(a_near_miss_is_an_error),
		TEST(typing_mistakes_are_told_from_module_variables),
		TEST(a_far_miss_may_be_the_programs),
		TEST(the_docs_list_every_setting),
	};

	return cmocka_run_group_tests_name("settings", tests, NULL, NULL);
}
