// SPDX-License-Identifier: BSD-3-Clause
/*
 * Rank 0 sends a buffer on its GPU to one on the GPU of rank 1. Open MPI need
 * not be built with CUDA, and memory from cudaMalloc() works the same way.
 *
 *	weftrun -np 2 ./gpu
 */
#include <cuda.h>
#include <err.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum {
	COUNT = 1 << 18
};

static int numbers[COUNT];

static void must(CUresult result)
{
	const char *why = "unknown error";

	if (result == CUDA_SUCCESS)
		return;
	cuGetErrorString(result, &why);
	errx(EXIT_FAILURE, "CUDA: %s", why);
}

static void send_from(CUdeviceptr buffer)
{
	for (int i = 0; i < COUNT; i++)
		numbers[i] = i + 1;
	must(cuMemcpyHtoD(buffer, numbers, sizeof(numbers)));
	/* Weft does not wait for the kernels and copies that fill a buffer. */
	must(cuCtxSynchronize());
	MPI_Send((void *)buffer, COUNT, MPI_INT, 1, 0, MPI_COMM_WORLD);
}

static void receive_into(CUdeviceptr buffer)
{
	long sum = 0;

	MPI_Recv((void *)buffer, COUNT, MPI_INT, 0, 0, MPI_COMM_WORLD,
		 MPI_STATUS_IGNORE);
	must(cuMemcpyDtoH(numbers, buffer, sizeof(numbers)));
	for (int i = 0; i < COUNT; i++)
		sum += numbers[i];
	printf("the numbers 1 to %d add up to %ld\n", COUNT, sum);
}

int main(int argc, char **argv)
{
	CUdeviceptr buffer;
	CUcontext context;
	CUdevice device;
	int rank, devices;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	must(cuInit(0));
	must(cuDeviceGetCount(&devices));
	must(cuDeviceGet(&device, rank % devices));
	must(cuDevicePrimaryCtxRetain(&context, device));
	must(cuCtxSetCurrent(context));
	must(cuMemAlloc(&buffer, sizeof(numbers)));

	if (rank == 0)
		send_from(buffer);
	else if (rank == 1)
		receive_into(buffer);

	/* Weft frees its CUDA resources here, so release the context after. */
	MPI_Finalize();
	must(cuMemFree(buffer));
	must(cuDevicePrimaryCtxRelease(device));
	return 0;
}
