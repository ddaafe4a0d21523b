// The instructions that CUDA C++ has no name for without the toolkit's headers. All inline PTX of the portable
// kernels is here, so that the emulator can stand in for this one file.
#pragma once

typedef unsigned char u8;
typedef unsigned short f16;  // the bits of a half float
typedef unsigned int u32;
typedef unsigned long long u64;
typedef u32 f16x2;  // the first element is in the low half

#define INLINE __device__ __forceinline__

// The block's dynamic shared memory.
INLINE u8* dynamic_shared() {
  extern __shared__ __align__(1024) u8 dynamic_shared_bytes[];
  return dynamic_shared_bytes;
}

INLINE u32 shared_address(const void* pointer) { return (u32)__cvta_generic_to_shared(pointer); }

// Saturates, so that one large activation cannot become an infinity.
INLINE f16x2 to_f16x2(float first, float second) {
  f16x2 pair;
  asm("cvt.rn.satfinite.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

INLINE float to_float(f16 half) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
  return value;
}

INLINE f16x2 sub_f16x2(f16x2 a, f16x2 b) {
  f16x2 difference;
  asm("sub.rn.f16x2 %0, %1, %2;" : "=r"(difference) : "r"(a), "r"(b));
  return difference;
}

INLINE f16x2 fma_f16x2(f16x2 a, f16x2 b, f16x2 c) {
  f16x2 sum;
  asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(sum) : "r"(a), "r"(b), "r"(c));
  return sum;
}

// One half of a pair in both places. Written so, it costs no instruction in an f16x2 operand.
INLINE f16x2 first_twice(f16x2 pair) {
  asm("{\n.reg .b16 first, second;\nmov.b32 {first, second}, %0;\nmov.b32 %0, {first, first};\n}" : "+r"(pair));
  return pair;
}

INLINE f16x2 second_twice(f16x2 pair) {
  asm("{\n.reg .b16 first, second;\nmov.b32 {first, second}, %0;\nmov.b32 %0, {second, second};\n}" : "+r"(pair));
  return pair;
}

// (value & mask) | bits, in one instruction.
INLINE u32 and_or(u32 value, u32 mask, u32 bits) {
  u32 result;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(result) : "r"(value), "r"(mask), "r"(bits));
  return result;
}

INLINE float fast_exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// c[16, 8] += a[16, 16] b[16, 8]. With g = lane / 4 and t = lane % 4, a lane holds
//   a[0] = A[g][2t, 2t+1]   a[1] = A[g+8][2t, 2t+1]   a[2] = A[g][2t+8, 2t+9]   a[3] = A[g+8][2t+8, 2t+9]
//   b0 = B[2t, 2t+1][g]     b1 = B[2t+8, 2t+9][g]     c[0, 1] = C[g][2t, 2t+1]  c[2, 3] = C[g+8][2t, 2t+1]
INLINE void mma(float (&c)[4], const f16x2 (&a)[4], f16x2 b0, f16x2 b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Four 8 x 8 matrices from shared memory. Lane l points at row l % 8 of matrix l / 8.
INLINE void load_matrices(f16x2 (&out)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(shared_address(row))
               : "memory");
}

INLINE void load_matrices_transposed(f16x2 (&out)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(shared_address(row))
               : "memory");
}

// Transposes an 8 x 8 matrix that a warp holds as one pair in each lane.
INLINE f16x2 transpose_matrix(f16x2 pair) {
  f16x2 result;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(result) : "r"(pair));
  return result;
}

// Starts a 16-byte copy from global to shared memory. If not `present` it reads nothing and writes zeros.
// Give it no L2 cache hint: for sm_90, NVRTC 13.0 can then emit an illegal instruction.
INLINE void copy_async(void* to, const void* from, bool present = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(present ? 16 : 0)
               : "memory");
}

INLINE void prefetch_line(const void* at) { asm volatile("prefetch.global.L2 [%0];" ::"l"(at)); }

INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most PENDING of this thread's committed groups are in flight.
template <int PENDING>
INLINE void wait_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// Waits for `threads` threads, in whole warps, at barrier `id` (1 to 15).
INLINE void sync_threads(int id, int threads) { asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory"); }

// Lets the next kernel start before this one ends, where the card can (programmatic dependent launch).
INLINE void release_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// Waits until the kernel before has ended and its writes are visible.
INLINE void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Makes the compiler work out an address here. It would otherwise leave that until the load, after any wait.
template <class T>
INLINE T* pinned(T* pointer) {
  asm volatile("" : "+l"(pointer));
  return pointer;
}

INLINE u64 nanoseconds() {
  u64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)::"memory");
  return now;
}
