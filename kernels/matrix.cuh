// Reading a caller's matrix.
#pragma once
#include "records.cuh"

// A float32's value. CuPy compiles with -ftz=true, under which a cast would turn a subnormal into 0.
INLINE f64 widen(u32 bits) {
  if (bits & 0x7f800000u) return (f64)__uint_as_float(bits);
  return (f64)(bits & 0x007fffffu) * (bits >> 31 ? -0x1p-149 : 0x1p-149);
}

INLINE f64 read_value(const Matrix& X, i64 row, int column) {
  const u8* cell = X.data + row * X.row_stride + column * X.column_stride;
  return X.is_double ? __ldg((const f64*)cell) : widen(__ldg((const u32*)cell));
}

// `column` is twice the feature, plus 1 if missing values go right.
INLINE bool goes_right(const Matrix& X, i64 row, u32 column, f64 threshold) {
  const f64 x = read_value(X, row, column / 2);
  return x == x ? x > threshold : column % 2;
}
