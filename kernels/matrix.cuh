// Reading a caller's matrix.
#pragma once
#include "records.cuh"

INLINE f64 read_value(const Matrix& X, i64 row, int column) {
  const u8* cell = X.data + row * X.row_stride + column * X.column_stride;
  if (X.is_double) return *(const f64*)cell;
  // CuPy compiles with -ftz=true, under which a cast would turn a subnormal float32 into 0.
  const u32 bits = *(const u32*)cell;
  if (bits & 0x7f800000u) return (f64)__uint_as_float(bits);
  return (f64)(bits & 0x007fffffu) * (bits >> 31 ? -0x1p-149 : 0x1p-149);
}
