// SPDX-License-Identifier: BSD-3-Clause
/* Addressing on InfiniBand, which Soft-RoCE never exercises, and on RoCE. */
#include "cm/ud.h"
#include "tests/unit/unit.h"

static struct weft_ud_port port;
static struct weft_ud_address peer;

static int begin(void **state UNUSED)
{
	port = (struct weft_ud_port){
		.number = 2,
		.gid_index = 3,
		.address = { .gid = { 0xfe, 0x80, [8] = 1 }, .lid = 10 },
	};
	peer = (struct weft_ud_address){ .gid = { 0xfe, 0x80, [8] = 2 },
					 .lid = 0x1234 };
	return 0;
}

static void assert_route(bool global)
{
	const struct ibv_ah_attr route = weft_ud_route(&port, &peer);

	assert_int_equal(route.is_global, global);
	assert_int_equal(route.dlid, peer.lid);
	assert_int_equal(route.port_num, port.number);
	if (!global)
		return;
	assert_memory_equal(route.grh.dgid.raw, peer.gid, sizeof(peer.gid));
	assert_int_equal(route.grh.sgid_index, port.gid_index);
	/* One hop would not cross a router. */
	assert_true(route.grh.hop_limit > 1);
}

static void one_subnet_goes_by_lid(void **state UNUSED)
{
	assert_route(false);
}

static void either_port_may_require_a_grh(void **state UNUSED)
{
	peer.flags = WEFT_UD_NEEDS_GRH;
	assert_route(true);
	peer.flags = 0;
	port.address.flags = WEFT_UD_NEEDS_GRH;
	assert_route(true);
}

static void another_subnet_goes_by_gid(void **state UNUSED)
{
	peer.gid[7] = 1;
	assert_route(true);
}

static void roce_goes_by_gid(void **state UNUSED)
{
	port.address.flags = peer.flags = WEFT_UD_ETHERNET;
	port.address.lid = peer.lid = 0;
	assert_route(true);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
#define TEST(name) cmocka_unit_test_setup(name, begin)
		TEST(one_subnet_goes_by_lid),
		TEST(either_port_may_require_a_grh),
		TEST(another_subnet_goes_by_gid),
		TEST(roce_goes_by_gid),
	};

	return cmocka_run_group_tests_name("route", tests, NULL, NULL);
}
