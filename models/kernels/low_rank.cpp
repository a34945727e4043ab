// Low-rank bilinear pooling: pooled[q, w, d] = sum over p of relu(maps[q, p] . weights[d] +
// shifts[d]) * classes[w, p, d]. The projected queries exist only a few positions at a time.
//
// The dimension d is cut into blocks of CHANNELS, which come first: weights are
// [blocks, CHANNELS, CHANNELS], classes [blocks, way, positions, CHANNELS], and pooled
// [blocks, queries, way, CHANNELS].
#include "vectors.h"

namespace {

constexpr int RUN = 8 * ROWS, EACH = CHANNELS / LANES;

INLINE void project(float *out, const float *maps, Size rows, const float *weights,
                    const float *shifts, Size block) {
  product<false>(out, rows, {maps, CHANNELS, 1}, weights + block * CHANNELS * CHANNELS, CHANNELS);
  for (Size p = 0; p < rows; p++) UNROLLED(int c = 0; c < CHANNELS; c += LANES) {
    Floats &value = at(out + p * CHANNELS + c);
    value = larger(Floats{}, value + at(shifts + block * CHANNELS + c));
  }
}

// Calls work(part, block, query, first position, positions). A block of the classes stays in the
// cache for all of a part's queries.
template <class Work>
INLINE void for_runs(Size parts, Size blocks, Size queries, Size positions, Work work) {
  in_parts(parts, queries, [&](Size part, Size begin, Size end) {
    for (Size block = 0; block < blocks; block++)
      for (Size query = begin; query < end; query++)
        for (Size first = 0; first < positions; first += RUN)
          work(part, block, query, first, least(RUN, positions - first));
  });
}

}  // namespace

// Adds to `pooled`.
extern "C" void pool_low_rank(Size parts, const float *maps, const float *weights,
                              const float *shifts, const float *classes, float *pooled,
                              Size queries, Size blocks, Size way, Size positions) {
  auto work = [&](Size, Size block, Size query, Size first, Size rows) {
    alignas(64) float projected[RUN * CHANNELS];
    project(projected, maps + (query * positions + first) * CHANNELS, rows, weights, shifts, block);
    for (Size w = 0; w < way; w++) {
      const float *other = classes + ((block * way + w) * positions + first) * CHANNELS;
      Floats sum[EACH] = {};
      for (Size i = 0; i < rows * CHANNELS; i += CHANNELS) UNROLLED(int v = 0; v < EACH; v++)
        sum[v] += at(projected + i + v * LANES) * at(other + i + v * LANES);
      float *out = pooled + ((block * queries + query) * way + w) * CHANNELS;
      UNROLLED(int v = 0; v < EACH; v++) at(out + v * LANES) += sum[v];
    }
  };
  for_runs(parts, blocks, queries, positions, work);
}

// Adds to the maps' gradient, and to each part's sums for the weights, shifts and classes.
// `transposed` is the weights with the axes of each block swapped.
extern "C" void low_rank_gradient(Size parts, const float *maps, const float *weights,
                                  const float *shifts, const float *classes,
                                  const float *transposed, const float *gradient,
                                  float *map_gradient, float *weight_sums, float *shift_sums,
                                  float *class_sums, Size queries, Size blocks, Size way,
                                  Size positions) {
  auto work = [&](Size part, Size block, Size query, Size first, Size rows) {
    alignas(64) float projected[RUN * CHANNELS];
    Size start = (query * positions + first) * CHANNELS, own = part * blocks + block;
    project(projected, maps + start, rows, weights, shifts, block);
    const float *pairs = gradient + (block * queries + query) * way * CHANNELS;
    for (Size p = 0; p < rows; p++)
      UNROLLED(int c = 0; c < CHANNELS; c += LANES) {
        Floats value = at(projected + p * CHANNELS + c), sum = {};
        for (Size w = 0; w < way; w++) {
          Floats pair = at(pairs + w * CHANNELS + c);
          sum += pair * at(classes + ((block * way + w) * positions + first + p) * CHANNELS + c);
          at(class_sums + ((own * way + w) * positions + first + p) * CHANNELS + c) += pair * value;
        }
        sum = value > 0 ? sum : 0;
        at(projected + p * CHANNELS + c) = sum;
        at(shift_sums + own * CHANNELS + c) += sum;
      }
    product<true>(weight_sums + own * CHANNELS * CHANNELS, CHANNELS, {maps + start, 1, CHANNELS},
                  projected, rows);
    product<true>(map_gradient + start, rows, {projected, CHANNELS, 1},
                  transposed + block * CHANNELS * CHANNELS, CHANNELS);
  };
  for_runs(parts, blocks, queries, positions, work);
}
