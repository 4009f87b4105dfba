// OpenMP doubles 64 numbers on the device. With an argument, the loop goes too far: GCC adds a few bytes to an
// array for its alignment.
#include <stdio.h>

int main(int count, char **arguments) {
  enum { kCount = 64 };
  int numbers[kCount], end = count > 1 ? kCount + 4 : kCount;
  for (int i = 0; i < kCount; i++) numbers[i] = i;
#pragma omp target enter data map(to : numbers)
#pragma omp target teams distribute parallel for num_teams(2) thread_limit(4)
  for (int i = 0; i < end; i++) {
    numbers[i] *= 2; // double
  }
#pragma omp target exit data map(from : numbers)
  printf("%d\n", numbers[kCount - 1]);
}
