// SPDX-License-Identifier: BSD-3-Clause
/* Contexts. A handle comes back after its context has gone; an id does not. */
#include "driver.h"

/* The primary contexts come first. */
static struct CUctx_st contexts[MAX_DEVICES + 16];
static _Thread_local CUcontext stack[16];
static _Thread_local size_t depth;

CUcontext current_context(void)
{
	return depth ? stack[depth - 1] : NULL;
}

static bool is_handle(CUcontext context)
{
	return context >= contexts && context < contexts + COUNT(contexts);
}

CUresult check_context(CUcontext context)
{
	if (!is_handle(context))
		return CUDA_ERROR_INVALID_CONTEXT;
	return context->id ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

static void activate(CUcontext context, CUdevice device)
{
	static unsigned long long last_id;

	if (from_weft)
		breach("weft made a context on device %d", device);
	context->id = ++last_id;
	context->device = device;
	context->flags = 0;
}

static void deactivate(CUcontext context)
{
	end_streams(context);
	end_regions(context);
	context->id = 0;
}

static void push(CUcontext context)
{
	if (depth == COUNT(stack))
		breach("contexts are pushed and not popped");
	stack[depth++] = context;
}

#if CUDA_VERSION >= 13000
CUresult cuCtxCreate(CUcontext *out,
		     CUctxCreateParams *parameters __attribute__((unused)),
		     unsigned int flags, CUdevice device)
#else
CUresult cuCtxCreate(CUcontext *out, unsigned int flags, CUdevice device)
#endif
{
	ENTER(err, DRIVER);

	if (err)
		return err;
	if (!is_device(device))
		return CUDA_ERROR_INVALID_DEVICE;
	for (size_t i = MAX_DEVICES; i < COUNT(contexts); i++) {
		if (contexts[i].id)
			continue;
		*out = &contexts[i];
		activate(*out, device);
		(*out)->flags = flags;
		push(*out);
		return CUDA_SUCCESS;
	}
	return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuCtxDestroy(CUcontext context)
{
	ENTER(err, DRIVER);

	if (err)
		return err;
	if (from_weft)
		breach("weft destroyed the program's context");
	if (check_context(context) || context < contexts + MAX_DEVICES)
		return CUDA_ERROR_INVALID_CONTEXT;
	deactivate(context);
	depth -= current_context() == context;
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice device)
{
	ENTER(err, DRIVER);

	if (err || !is_device(device))
		return err ? err : CUDA_ERROR_INVALID_DEVICE;
	*out = &contexts[device];
	if (!(*out)->id)
		activate(*out, device);
	(*out)->retains++;
	(*out)->weft_retains += from_weft;
	tally.retains += from_weft;
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
	ENTER(err, DRIVER);
	CUcontext context;

	if (err || !is_device(device))
		return err ? err : CUDA_ERROR_INVALID_DEVICE;
	context = &contexts[device];
	if (from_weft && !context->weft_retains)
		breach("weft released a context that it had not retained");
	if (!context->retains)
		return CUDA_ERROR_INVALID_CONTEXT;
	context->weft_retains -= from_weft;
	tally.retains -= from_weft;
	if (!--context->retains)
		deactivate(context);
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset(CUdevice device)
{
	ENTER(err, DRIVER);

	if (err || !is_device(device))
		return err ? err : CUDA_ERROR_INVALID_DEVICE;
	if (from_weft)
		breach("weft reset the program's context");
	deactivate(&contexts[device]);
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned int *flags,
				    int *active)
{
	ENTER(err, DRIVER);

	if (err || !is_device(device))
		return err ? err : CUDA_ERROR_INVALID_DEVICE;
	*flags = contexts[device].flags;
	*active = contexts[device].id != 0;
	return CUDA_SUCCESS;
}

/* A context that has gone can be pushed. The calls that use it then fail. */
CUresult cuCtxPushCurrent(CUcontext context)
{
	ENTER(err, DRIVER);

	if (err || !is_handle(context))
		return err ? err : CUDA_ERROR_INVALID_CONTEXT;
	push(context);
	return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *out)
{
	ENTER(err, DRIVER);

	if (err || !depth)
		return err ? err : CUDA_ERROR_INVALID_CONTEXT;
	if (out)
		*out = current_context();
	depth--;
	return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
	ENTER(err, DRIVER);

	if (err || (context && !is_handle(context)))
		return err ? err : CUDA_ERROR_INVALID_CONTEXT;
	depth -= depth > 0;
	if (context)
		push(context);
	return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *out)
{
	ENTER(err, DRIVER);

	if (!err)
		*out = current_context();
	return err;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
	ENTER(err, CONTEXT);

	if (!err)
		*device = current_context()->device;
	return err;
}

CUresult cuCtxGetId(CUcontext context, unsigned long long *id)
{
	ENTER(err, DRIVER);

	context = context ? context : current_context();
	err = err ? err : check_context(context);
	if (!err)
		*id = context->id;
	return err;
}

CUresult cuCtxGetApiVersion(CUcontext context, unsigned int *version)
{
	ENTER(err, DRIVER);

	if (err || check_context(context ? context : current_context()))
		return err ? err : CUDA_ERROR_INVALID_CONTEXT;
	*version = 3020;
	return CUDA_SUCCESS;
}

CUresult cuCtxGetFlags(unsigned int *flags)
{
	ENTER(err, CONTEXT);

	if (!err)
		*flags = current_context()->flags;
	return err;
}

CUresult cuCtxSetFlags(unsigned int flags)
{
	ENTER(err, CONTEXT);

	if (err)
		return err;
	if (from_weft && current_context()->flags & ~flags)
		breach("weft cleared flags of the program's context");
	current_context()->flags = flags;
	return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
	ENTER(err, DRIVER);
	static _Thread_local CUstreamCaptureMode current;
	const CUstreamCaptureMode old = current;

	if (err || *mode > CU_STREAM_CAPTURE_MODE_RELAXED)
		return err ? err : CUDA_ERROR_INVALID_VALUE;
	current = *mode;
	*mode = old;
	return CUDA_SUCCESS;
}
