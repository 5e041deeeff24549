// SPDX-License-Identifier: BSD-3-Clause
/* What the devices say about themselves. */
#include "driver.h"

#include <stdio.h>

bool is_device(CUdevice device)
{
	return device >= 0 && device < settings.devices;
}

/* Ordinals differ between processes, as under CUDA_VISIBLE_DEVICES. */
static int slot_of(CUdevice device)
{
	return device + (int)settings.first_device;
}

static CUresult check_device(CUresult err, CUdevice device)
{
	return err || is_device(device) ? err : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetCount(int *count)
{
	ENTER(err, DRIVER);

	if (!err)
		*count = (int)settings.devices;
	return err;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
	ENTER(err, DRIVER);

	err = check_device(err, ordinal);
	if (!err)
		*device = ordinal;
	return err;
}

CUresult cuDeviceGetName(char *name, int len, CUdevice device)
{
	ENTER(err, DRIVER);

	err = check_device(err, device);
	if (!err)
		snprintf(name, (size_t)len, "Test double");
	return err;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device)
{
	ENTER(err, DRIVER);

	err = check_device(err, device);
	if (!err)
		*uuid = (CUuuid){ { 'G', 'P', 'U', [15] = slot_of(device) } };
	return err;
}

CUresult cuDeviceGetPCIBusId(char *text, int len, CUdevice device)
{
	ENTER(err, DRIVER);

	err = check_device(err, device);
	if (!err)
		snprintf(text, (size_t)len, "0000:%02X:00.0",
			 0x1a + slot_of(device));
	return err;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer)
{
	ENTER(err, DRIVER);

	err = check_device(check_device(err, device), peer);
	if (!err)
		*can = device != peer && settings.peer_access;
	return err;
}

static long attribute_of(CUdevice_attribute attribute, CUdevice device)
{
	switch (attribute) {
	case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
	case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
	case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
	case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
	case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
	case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
		return 1;
	case CU_DEVICE_ATTRIBUTE_MAX_PITCH:
		return MAX_PITCH;
	case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
		return 0x1a + slot_of(device);
	case CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID:
	case CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID:
		return 0;
	case CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED:
		return settings.ipc;
	case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED:
	case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
		return settings.rdma;
	case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS:
		return settings.flush;
	case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING:
		return settings.ordering;
	case CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED:
		if (settings.version < 11070)
			return -1;
		return settings.dmabuf && settings.rdma;
	default:
		breach("the double lacks device attribute %d", attribute);
	}
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute,
			      CUdevice device)
{
	ENTER(err, DRIVER);

	err = check_device(err, device);
	if (err)
		return err;
	if (attribute_of(attribute, device) < 0)
		return CUDA_ERROR_INVALID_VALUE;
	*value = (int)attribute_of(attribute, device);
	return CUDA_SUCCESS;
}

CUresult cuFlushGPUDirectRDMAWrites(CUflushGPUDirectRDMAWritesTarget target,
				    CUflushGPUDirectRDMAWritesScope scope)
{
	ENTER(err, CONTEXT);

	if (err)
		return err;
	if (target != CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX ||
	    (scope != CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER &&
	     scope != CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES))
		return CUDA_ERROR_INVALID_VALUE;
	return settings.flush & CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST
		       ? CUDA_SUCCESS
		       : CUDA_ERROR_NOT_SUPPORTED;
}
