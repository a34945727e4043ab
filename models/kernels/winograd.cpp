// 3x3 convolution of channels-last maps, 64 channels to 64, by Winograd's F(4x4, 3x3): a 4x4 tile
// of the output takes 36 multiplications for each pair of channels, in place of 144.
#include "vectors.h"

namespace {

constexpr int POINTS = 36, FILTER = CHANNELS * CHANNELS;
// Tiles that are transformed together, so that they stay in the cache. The extra line keeps a
// tile's points from sharing one cache set.
constexpr int BATCH = 24, SLOT = BATCH * CHANNELS + 16;

// The three transforms along one axis, at the points 0, 1, -1, 2, -2 and infinity.
struct Input {
  static constexpr int FROM = 6, TO = 6;
  INLINE void apply(const Floats *d, Floats *t) {
    Floats a = d[4] - 4 * d[2], b = d[3] - 4 * d[1], c = d[4] - d[2], e = d[3] - d[1];
    t[0] = 4 * d[0] - 5 * d[2] + d[4], t[5] = 4 * d[1] - 5 * d[3] + d[5];
    t[1] = a + b, t[2] = a - b, t[3] = c + 2 * e, t[4] = c - 2 * e;
  }
};

struct Output {
  static constexpr int FROM = 6, TO = 4;
  INLINE void apply(const Floats *m, Floats *y) {
    Floats a = m[1] + m[2], b = m[1] - m[2], c = m[3] + m[4], e = m[3] - m[4];
    y[0] = m[0] + a + c, y[1] = b + 2 * e, y[2] = a + 4 * c, y[3] = b + 8 * e + m[5];
  }
};

struct OutputTransposed {
  static constexpr int FROM = 4, TO = 6;
  INLINE void apply(const Floats *y, Floats *m) {
    Floats a = y[0] + y[2], b = y[1] + y[3], c = y[0] + 4 * y[2], e = y[1] + 4 * y[3];
    m[0] = y[0], m[1] = a + b, m[2] = a - b, m[3] = c + 2 * e, m[4] = c - 2 * e, m[5] = y[3];
  }
};

// Along both axes, for every channel. `from` and `to` give the place of a row and a column.
template <class T, class From, class To> INLINE void transform(From from, To to) {
  for (int c = 0; c < CHANNELS; c += LANES) {
    Floats half[T::TO][T::FROM], in[T::FROM], out[T::TO];
    UNROLLED(int x = 0; x < T::FROM; x++) {
      UNROLLED(int y = 0; y < T::FROM; y++) in[y] = at(from(y, x) + c);
      T::apply(in, out);
      UNROLLED(int y = 0; y < T::TO; y++) half[y][x] = out[y];
    }
    UNROLLED(int y = 0; y < T::TO; y++) {
      T::apply(half[y], out);
      UNROLLED(int x = 0; x < T::TO; x++) at(to(y, x) + c) = out[x];
    }
  }
}

struct Tiling {
  Size down, across, count;
  Tiling(Size images, Size height, Size width)
      : down((height + 3) / 4), across((width + 3) / 4), count(images * down * across) {}

  // The places of a tile's SIDE x SIDE pixels in some maps, with `outside` for those past an edge.
  template <int SIDE, class Number>
  void locate(Number *(&places)[SIDE][SIDE], Size tile, Number *maps, Size height, Size width,
              Size padding, Number *outside) const {
    Size image = tile / (down * across);
    Size top = tile / across % down * 4 - padding, left = tile % across * 4 - padding;
    for (Size y = top; y < top + SIDE; y++)
      for (Size x = left; x < left + SIDE; x++) {
        bool inside = 0 <= y && y < height && 0 <= x && x < width;
        places[y - top][x - left] =
            inside ? maps + ((image * height + y) * width + x) * CHANNELS : outside;
      }
  }

  // Transforms some tiles of the maps into slots [POINTS, SLOT].
  template <class T>
  void gather(float *slots, Size first, Size tiles, const float *maps, Size height, Size width,
              Size padding) const {
    static const float zeros[CHANNELS] = {};
    const float *places[T::FROM][T::FROM];
    for (Size t = 0; t < tiles; t++) {
      locate(places, first + t, maps, height, width, padding, zeros);
      transform<T>([&](int y, int x) { return places[y][x]; },
                   [&](int y, int x) { return slots + (y * 6 + x) * SLOT + t * CHANNELS; });
    }
  }
};

}  // namespace

// `filters` is [POINTS, in, out], already transformed.
extern "C" void convolve(Size parts, const float *maps, const float *filters, float *out,
                         Size images, Size height, Size width, Size padding) {
  Size out_height = height + 2 * padding - 2, out_width = width + 2 * padding - 2;
  Tiling tiling(images, out_height, out_width);
  in_parts(parts, tiling.count, [&](Size, Size begin, Size end) {
    // Each point's product overwrites the slot before its own, which has been used.
    Scratch scratch((POINTS + 1) * SLOT);
    float *products = scratch.data, *inputs = products + SLOT, unused[CHANNELS], *places[4][4];
    for (Size first = begin; first < end; first += BATCH) {
      Size tiles = least(BATCH, end - first);
      tiling.gather<Input>(inputs, first, tiles, maps, height, width, padding);
      for (int p = 0; p < POINTS; p++)
        product<false>(products + p * SLOT, tiles, {inputs + p * SLOT, CHANNELS, 1},
                       filters + p * FILTER, CHANNELS);
      for (Size t = 0; t < tiles; t++) {
        tiling.locate(places, first + t, out, out_height, out_width, 0, unused);
        const float *tile = products + t * CHANNELS;
        transform<Output>([&](int y, int x) { return tile + (y * 6 + x) * SLOT; },
                          [&](int y, int x) { return places[y][x]; });
      }
    }
  });
}

// Adds the gradient of the transformed filters to `sums` [parts, POINTS, in, out].
extern "C" void filter_gradient(Size parts, const float *maps, const float *gradient, float *sums,
                                Size images, Size height, Size width, Size padding) {
  Size out_height = height + 2 * padding - 2, out_width = width + 2 * padding - 2;
  Tiling tiling(images, out_height, out_width);
  in_parts(parts, tiling.count, [&](Size part, Size begin, Size end) {
    Scratch scratch(2 * POINTS * SLOT);
    float *inputs = scratch.data, *outputs = inputs + POINTS * SLOT;
    for (Size first = begin; first < end; first += BATCH) {
      Size tiles = least(BATCH, end - first);
      tiling.gather<Input>(inputs, first, tiles, maps, height, width, padding);
      tiling.gather<OutputTransposed>(outputs, first, tiles, gradient, out_height, out_width, 0);
      for (int p = 0; p < POINTS; p++)
        product<true>(sums + (part * POINTS + p) * FILTER, CHANNELS,
                      {inputs + p * SLOT, 1, CHANNELS}, outputs + p * SLOT, tiles);
    }
  });
}
