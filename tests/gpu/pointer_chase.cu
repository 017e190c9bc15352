// Latency-bound: one warp, in which each load needs the one before it.
#include <cuda_runtime.h>

#include <vector>

__global__ void pointer_chase(const unsigned *next, unsigned *out) {
    unsigned at = threadIdx.x;
    for (int step = 0; step < 20000; step++) at = next[at];
    out[threadIdx.x] = at;
}

int main() {
    const unsigned count = 16 << 20;
    std::vector<unsigned> hops(count);
    for (unsigned at = 0; at < count; at++) hops[at] = (at * 1664525u + 1013904223u) % count;
    unsigned *next, *out;
    if (cudaMalloc(&next, count * sizeof *next) || cudaMalloc(&out, 32 * sizeof *out)) return 1;
    if (cudaMemcpy(next, hops.data(), count * sizeof *next, cudaMemcpyHostToDevice)) return 1;
    pointer_chase<<<1, 32>>>(next, out);
    return cudaGetLastError() || cudaDeviceSynchronize();
}
