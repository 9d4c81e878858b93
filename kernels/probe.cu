// Shows that compiling and launching work. One thread writes one answer.
#include "records.cuh"

KERNEL probe(i64 question, i64* answer) {
  if (thread_in_grid() == 0) *answer = question + 1;
}
