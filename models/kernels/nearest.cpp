// Each row's k largest inner products with each class's candidates. The products are ranked while
// they are still in registers, one row to a lane, so their table never exists.
#include "vectors.h"

namespace {

// Sinks a tile's products through the ranks `best` [k, PANEL], without a branch.
template <bool PLACES, int R>
INLINE void rank_tile(Floats (&tile)[R][VECTORS], int first, float *best, float *best_places,
                      Size k) {
  UNROLLED(int v = 0; v < VECTORS; v++) {
    Ints places[R];
    UNROLLED(int r = 0; r < R; r++) places[r] = Ints{} + (first + r);
    for (Size rank = 0; rank < k; rank++) {
      Size slot = rank * PANEL + v * LANES;
      Floats held = at(best + slot);
      Ints held_place = *(Ints *)(best_places + slot);
      UNROLLED(int r = 0; r < R; r++) {
        Floats value = tile[r][v];
        if (PLACES) {
          Ints place = places[r];
          places[r] = value > held ? held_place : place;
          held_place = value > held ? place : held_place;
        }
        tile[r][v] = smaller(value, held), held = larger(value, held);
      }
      at(best + slot) = held;
      if (PLACES) *(Ints *)(best_places + slot) = held_place;
    }
  }
}

template <bool PLACES>
void rank_class(const float *panel, const float *candidates, Size count, Size width, bool absolute,
                float *best, float *best_places, Size k) {
  for (Size i = 0; i < k * PANEL; i++) best[i] = -__builtin_inff(), best_places[i] = 0;
  for_tiles(count, [&](Size first, auto rows) {
    Floats tile[rows.value][VECTORS] = {};
    multiply_add(tile, {candidates + first * width, width, 1}, panel, PANEL, width);
    if (absolute)
      UNROLLED(int r = 0; r < rows.value; r++) UNROLLED(int v = 0; v < VECTORS; v++)
        tile[r][v] = larger(tile[r][v], -tile[r][v]);
    rank_tile<PLACES>(tile, first, best, best_places, k);
  });
}

INLINE float dot(const float *a, const float *b, Size width) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (Size i = 0; i < width; i++) sum += a[i] * b[i];
  return sum;
}

INLINE void add_scaled(float *out, float scale, const float *values, Size width) {
  Size i = 0;
  for (; i + LANES <= width; i += LANES) at(out + i) += scale * at(values + i);
  for (; i < width; i++) out[i] += scale * values[i];
}

}  // namespace

// Rows [count, width] and classes [way, candidates, width] to `values` and `places`, each
// [count, way, k]. Places count on from class to class, and may be null unless `absolute`.
extern "C" void nearest(Size parts, const float *rows, const float *classes, float *values,
                        int *places, Size count, Size way, Size candidates, Size width, Size k,
                        Size absolute) {
  in_parts(parts, (count + PANEL - 1) / PANEL, [&](Size, Size begin, Size end) {
    Scratch scratch((width + 2 * k) * PANEL);
    float *panel = scratch.data, *best = panel + width * PANEL, *best_places = best + k * PANEL;
    for (Size first = begin * PANEL; first < end * PANEL; first += PANEL) {
      Size lanes = least(PANEL, count - first);
      for (Size lane = 0; lane < PANEL; lane++)
        for (Size i = 0; i < width; i++)
          panel[i * PANEL + lane] = lane < lanes ? rows[(first + lane) * width + i] : 0;
      for (Size c = 0; c < way; c++) {
        const float *own = classes + c * candidates * width;
        auto search = places ? rank_class<true> : rank_class<false>;
        search(panel, own, candidates, width, absolute, best, best_places, k);
        for (Size lane = 0; lane < lanes; lane++)
          for (Size rank = 0; rank < k; rank++) {
            Size out = ((first + lane) * way + c) * k + rank, slot = rank * PANEL + lane;
            values[out] = best[slot] == -__builtin_inff() ? __builtin_nanf("") : best[slot];
            if (!places) continue;
            places[out] = c * candidates + ((Ints *)best_places)[slot / LANES][slot % LANES];
            if (absolute)
              values[out] =
                  dot(rows + (first + lane) * width, classes + places[out] * width, width);
          }
      }
    }
  });
}

// Adds to `row_gradient` [count, width] and to `class_sums` [parts, candidates, width], where
// `candidates` counts every class's and each row has `winners` places.
extern "C" void nearest_gradient(Size parts, const float *rows, const float *classes,
                                 const int *places, const float *gradient, float *row_gradient,
                                 float *class_sums, Size count, Size winners, Size candidates,
                                 Size width) {
  in_parts(parts, count, [&](Size part, Size begin, Size end) {
    float *sums = class_sums + part * candidates * width;
    for (Size row = begin; row < end; row++)
      for (Size i = row * winners; i < (row + 1) * winners; i++) {
        add_scaled(row_gradient + row * width, gradient[i], classes + places[i] * width, width);
        add_scaled(sums + places[i] * width, gradient[i], rows + row * width, width);
      }
  });
}
