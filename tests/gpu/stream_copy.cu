// Memory-bound: copies far more than any cache holds, and computes nothing.
#include <cuda_runtime.h>

__global__ void stream_copy(const float4 *from, float4 *to) {
    size_t at = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    to[at] = from[at];
}

int main() {
    const size_t count = 32 << 20;
    float4 *from, *to;
    if (cudaMalloc(&from, count * sizeof *from) || cudaMalloc(&to, count * sizeof *to)) return 1;
    stream_copy<<<count / 256, 256>>>(from, to);
    return cudaGetLastError() || cudaDeviceSynchronize();
}
