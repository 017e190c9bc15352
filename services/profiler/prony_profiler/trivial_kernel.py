"""Launches one empty kernel through the driver alone, so that counter access can be checked with no CUDA toolkit."""

import ctypes
import sys

PTX = b".version 6.0\n.target sm_50\n.address_size 64\n.visible .entry trivial() { ret; }\n"

if __name__ == "__main__":
    cuda = ctypes.CDLL("libcuda.so.1")
    context, module, kernel = (ctypes.c_void_p() for _ in range(3))
    for name, *arguments in (
        ("cuInit", 0),
        ("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0),
        ("cuCtxSetCurrent", context),
        ("cuModuleLoadData", ctypes.byref(module), PTX),
        ("cuModuleGetFunction", ctypes.byref(kernel), module, b"trivial"),
        ("cuLaunchKernel", kernel, 1, 1, 1, 32, 1, 1, 0, None, None, None),
        ("cuCtxSynchronize",),
    ):
        if status := getattr(cuda, str(name))(*arguments):
            sys.exit(f"{name} failed with CUDA error {status}.")
