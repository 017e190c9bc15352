// Compute-bound: eight independent chains of multiply-adds in registers, and one store.
#include <cuda_runtime.h>

__global__ void dense_arithmetic(float *out, float factor) {
    float chains[8], sum = 0;
    for (int each = 0; each < 8; each++) chains[each] = threadIdx.x + each;
    for (int step = 0; step < 2048; step++)
        for (int each = 0; each < 8; each++) chains[each] = fmaf(chains[each], factor, 0.5f);
    for (int each = 0; each < 8; each++) sum += chains[each];
    out[blockIdx.x * blockDim.x + threadIdx.x] = sum;
}

int main() {
    const size_t count = 4 << 20;
    float *out;
    if (cudaMalloc(&out, count * sizeof *out)) return 1;
    dense_arithmetic<<<count / 256, 256>>>(out, 0.999f);
    return cudaGetLastError() || cudaDeviceSynchronize();
}
