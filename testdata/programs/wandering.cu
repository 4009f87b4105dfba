// Loops whose requests repeat, move, change and lose lanes, as the hooks of `profile` that remember costs must notice.

constexpr int kBytes = 16384;

__device__ unsigned mixed(unsigned value) {
  value *= 0x9e3779b9;
  value ^= value >> 15;
  return value * 0x85ebca6b >> 8;
}

// Few enough patterns that they recur, and each at a place of its own in every turn.
__device__ unsigned slot_for(unsigned turn, unsigned slots) {
  unsigned lane = threadIdx.x % 32, kind = mixed(turn / 3 + blockIdx.x * 977) % 7, start = mixed(turn) % 64;
  unsigned choices[] = {lane, lane * 2, lane / 2 * 33, mixed(lane + turn % 2) % 512, (31 - lane) * 8, lane % 4 * 32, lane / 8};
  unsigned slot = 0;
#pragma unroll
  for (unsigned index = 0; index < 7; index++) slot = index == kind ? choices[index] : slot;
  return (start + slot) % slots;
}

__device__ bool takes_part(unsigned turn) {
  unsigned lane = threadIdx.x % 32, masks[] = {~0u, 0xffff, ~0u, 0xff, 0xf0f0f0f1, ~0u};
  unsigned mask = 0;
#pragma unroll
  for (unsigned index = 0; index < 6; index++) mask = index == mixed(turn / 2) % 6 ? masks[index] : mask;
  return mask >> lane & 1;
}

__device__ unsigned folded(unsigned char value) { return value; }
__device__ unsigned folded(unsigned value) { return value; }
__device__ unsigned folded(uint2 value) { return value.x ^ value.y; }
__device__ unsigned folded(uint4 value) { return value.x ^ value.y ^ value.z ^ value.w; }

template <class Element> __global__ void wander(const Element *far, unsigned *out, unsigned turns) {
  constexpr unsigned kSlots = kBytes / sizeof(Element);
  __shared__ Element near[kSlots];
  __shared__ unsigned counts[1024];
  unsigned sum = 0;
#pragma unroll 1
  for (unsigned turn = 0; turn < turns; turn++) {
    if (takes_part(turn)) {
      Element value = far[slot_for(turn + 1, kSlots)];
      sum += folded(near[slot_for(turn, kSlots)]);
      near[slot_for(turn + 2, kSlots)] = value;
      if (turn % 8 == 0) atomicOr(&counts[slot_for(turn, 1024)], sum);
    }
    __syncwarp();
  }
  out[threadIdx.x] = sum + counts[threadIdx.x];
}

int main() {
  void *far;
  unsigned *out;
  cudaMalloc(&far, kBytes);
  cudaMalloc(&out, 64 * sizeof *out);
  // Only the later launches go unsurveyed.
  for (int launch = 0; launch < 3; launch++) {
    wander<<<2, 64>>>((unsigned char *)far, out, 90);
    wander<<<2, 64>>>((unsigned *)far, out, 90);
    wander<<<2, 64>>>((uint2 *)far, out, 90);
    wander<<<2, 64>>>((uint4 *)far, out, 90);
  }
  return cudaDeviceSynchronize();
}
