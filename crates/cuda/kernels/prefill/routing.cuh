// How tokens reach their experts. `route` lists each expert's tokens, and `plan` lays the lists end to end: the
// experts' inner and output rows are in that sorted order.
#pragma once
#include "common.cuh"

// One of a token's experts. Its sorted row is the expert's first row plus `rank`.
struct __align__(16) Choice {
  int expert, rank;
  float weight, shared_weight;  // of this expert, and of the shared one
};

// Some tokens of one expert: ranks `rank..rank + count`, which are the sorted rows from `row` on.
struct __align__(16) Segment {
  int expert, rank, count, row;
};

struct Plan {
  int segment_count;
  Segment segments[1];  // and as many more, the longest first
};
