// Library kernels, which use inline PTX and wait for each other's blocks.
//! O2 only
//! counts vary
#include <cstdio>
#include <thrust/device_vector.h>
#include <thrust/host_vector.h>
#include <thrust/scan.h>
#include <thrust/sort.h>

int main() {
  thrust::host_vector<unsigned> values(20000);
  for (unsigned i = 0; i < values.size(); i++) values[i] = i * 7919 % 20000;
  thrust::device_vector<unsigned> device = values;
  thrust::sort(device.begin(), device.end());
  printf("%u %u\n", unsigned(device[12345]), thrust::reduce(device.begin(), device.end()));
  thrust::inclusive_scan(device.begin(), device.end(), device.begin());
  printf("%u\n", unsigned(device[10000]));
}
