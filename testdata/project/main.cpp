#include "library.h"
int main() {
  int value = 0;
  run(&value);
  return value == 8 ? 0 : 1;
}
