// What the kernels share: vectors of the machine's own width, a matrix product, and threads.
#pragma once

#if defined(__AVX512F__)
constexpr int LANES = 16, VECTORS = 4;
#elif defined(__AVX__)
constexpr int LANES = 8, VECTORS = 2;
#else
constexpr int LANES = 4, VECTORS = 2;
#endif
// A tile of a product is ROWS x PANEL, which just fills the registers.
constexpr int ROWS = 6, PANEL = VECTORS * LANES;
constexpr int CHANNELS = 64;

typedef long long Size;
typedef float Floats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int Ints __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16") for

INLINE Floats &at(float *place) { return *(Floats *)place; }
INLINE Floats at(const float *place) { return *(const Floats *)place; }
INLINE Floats larger(Floats a, Floats b) { return a > b ? a : b; }
INLINE Floats smaller(Floats a, Floats b) { return a < b ? a : b; }
INLINE Size least(Size a, Size b) { return a < b ? a : b; }

// The left side of a product, whose entry (row, k) is data[row * row_step + k * k_step].
struct Left {
  const float *data;
  Size row_step, k_step;
};

// tile += left [R, depth] x right [depth, PANEL], whose rows are `right_step` apart.
template <int R>
INLINE void multiply_add(Floats (&tile)[R][VECTORS], Left left, const float *right,
                         Size right_step, Size depth) {
  for (Size k = 0; k < depth; k++, left.data += left.k_step, right += right_step) {
    Floats row[VECTORS];
    UNROLLED(int v = 0; v < VECTORS; v++) row[v] = at(right + v * LANES);
    UNROLLED(int r = 0; r < R; r++) {
      float entry = left.data[r * left.row_step];
      UNROLLED(int v = 0; v < VECTORS; v++) tile[r][v] += entry * row[v];
    }
  }
}

template <int N> struct Count {
  static constexpr int value = N;
};

// Calls work(first row, Count<rows>) for each tile of `rows` rows.
template <int R = ROWS, class Work> INLINE void for_tiles(Size rows, Work work, Size first = 0) {
  for (; first + R <= rows; first += R) work(first, Count<R>());
  if constexpr (R > 1) for_tiles<R - 1>(rows, work, first);
}

// out [rows, CHANNELS] = left [rows, depth] x right [depth, CHANNELS], or += with ADD.
template <bool ADD>
INLINE void product(float *out, Size rows, Left left, const float *right, Size depth) {
  for (int c = 0; c < CHANNELS; c += PANEL)
    for_tiles(rows, [&](Size first, auto count) {
      Floats tile[count.value][VECTORS] = {};
      Left part = {left.data + first * left.row_step, left.row_step, left.k_step};
      multiply_add(tile, part, right + c, CHANNELS, depth);
      UNROLLED(int r = 0; r < count.value; r++) UNROLLED(int v = 0; v < VECTORS; v++) {
        Floats &place = at(out + (first + r) * CHANNELS + c + v * LANES);
        place = ADD ? place + tile[r][v] : tile[r][v];
      }
    });
}

// Calls work(part, begin, end) on equal runs of the items. The runs do not depend on timing, so
// sums that are kept for each part come out the same every time.
template <class Work> INLINE void in_parts(Size parts, Size items, Work work) {
#pragma omp parallel for num_threads(parts) schedule(static, 1)
  for (Size part = 0; part < parts; part++)
    work(part, items * part / parts, items * (part + 1) / parts);
}

// Memory for one thread's intermediate values, aligned to a cache line.
struct Scratch {
  float *whole, *data;
  explicit Scratch(Size floats) : whole(new float[floats + 16]) {
    data = whole + (-(unsigned long long)whole % 64) / 4;
  }
  Scratch(const Scratch &) = delete;
  ~Scratch() { delete[] whole; }
};
