// Batch norm, 2x2 max pooling and the activation, on channels-last maps of 64 channels.
//
// Batch norm and the activation are monotonic, so a window's winner can be picked from the raw
// convolution, before its statistics are known. For RGB input that convolution is the network's
// largest tensor and its cheapest, so it is never stored: each pass computes it two rows at a time.
#include "vectors.h"

namespace {

constexpr int COLOURS = 3, PATCH_ROW = 3 * COLOURS;

// Rows of the maps that are pooled together. An odd height leaves a last band of one row.
struct Band {
  Size image, top, rows, start, pooled_start;
  Band(Size number, Size height, Size width) {
    image = number / count(1, height), top = number % count(1, height) * 2;
    rows = least(2, height - top);
    start = (image * height + top) * width * CHANNELS;
    pooled_start = (image * (height / 2) + top / 2) * (width / 2) * CHANNELS;
  }
  static Size count(Size images, Size height) { return images * ((height + 1) / 2); }
};

// Pixels are [images, height + 2, width + 2, COLOURS], and filters [3, 3, COLOURS, CHANNELS].
INLINE const float *pixel_row(const float *pixels, Band band, Size row, Size height, Size width) {
  return pixels + (band.image * (height + 2) + band.top + row) * (width + 2) * COLOURS;
}

void convolve_band(float *out, const float *pixels, const float *filters, Band band, Size height,
                   Size width) {
  for (Size row = 0; row < band.rows; row++, out += width * CHANNELS)
    for (int c = 0; c < CHANNELS; c += PANEL)
      for_tiles(width, [&](Size first, auto count) {
        Floats tile[count.value][VECTORS] = {};
        for (int y = 0; y < 3; y++) {
          const float *line = pixel_row(pixels, band, row + y, height, width);
          Left patches = {line + first * COLOURS, COLOURS, 1};
          multiply_add(tile, patches, filters + y * PATCH_ROW * CHANNELS + c, CHANNELS, PATCH_ROW);
        }
        UNROLLED(int r = 0; r < count.value; r++) UNROLLED(int v = 0; v < VECTORS; v++)
          at(out + (first + r) * CHANNELS + c + v * LANES) = tile[r][v];
      });
}

// Short sums are taken in single precision, and added up in double.
INLINE void add_to(double *total, Floats sum) {
  for (int lane = 0; lane < LANES; lane++) total[lane] += sum[lane];
}

// Sums of the values and of their squares. They are taken about the first, lest a large mean
// swamp a small variance.
void add_moments(double *sums, const float *maps, Size positions) {
  for (int c = 0; c < CHANNELS; c += PANEL) {
    Floats first[VECTORS], sum[VECTORS] = {}, square[VECTORS] = {};
    UNROLLED(int v = 0; v < VECTORS; v++) first[v] = at(maps + c + v * LANES);
    for (Size p = 0; p < positions; p++) UNROLLED(int v = 0; v < VECTORS; v++) {
      Floats gap = at(maps + p * CHANNELS + c + v * LANES) - first[v];
      sum[v] += gap, square[v] += gap * gap;
    }
    for (int i = 0; i < PANEL; i++) {
      double base = maps[c + i], gaps = sum[i / LANES][i % LANES];
      sums[c + i] += gaps + positions * base;
      sums[CHANNELS + c + i] += square[i / LANES][i % LANES] + (2 * gaps + positions * base) * base;
    }
  }
}

// The value that pooling picks: the largest, or the smallest where batch norm's scale is negative.
INLINE Floats winner(const float *window, Size width, Floats scale) {
  const float *below = window + width * CHANNELS;
  Floats a = at(window), b = at(window + CHANNELS), c = at(below), d = at(below + CHANNELS);
  return scale > 0   ? larger(larger(a, b), larger(c, d))
         : scale < 0 ? smaller(smaller(a, b), smaller(c, d))
                     : a;
}

// What the block does to a raw value: leaky((raw - mean) * scale + bias). Each is [CHANNELS].
struct Norm {
  const float *mean, *scale, *bias;
  float slope;
  Norm(const float *rows, double slope)
      : mean(rows), scale(rows + CHANNELS), bias(rows + 2 * CHANNELS), slope(slope) {}
  Floats normed(Floats raw, int c) const {
    return (raw - at(mean + c)) * at(scale + c) + at(bias + c);
  }
  // The activation of `value` if that is the normed raw value, or its gradient if it is one.
  Floats gated(Floats value, Floats raw, int c) const {
    return normed(raw, c) > 0 ? value : value * slope;
  }
};

// The gradient of a band of raw values, which `out` may overwrite. `through` [2, CHANNELS] is the
// part that passes through the batch's statistics, as a constant and a multiple of raw - mean.
void spread_band(float *out, const float *raw, const float *gradient, Norm norm,
                 const float *through, Size rows, Size width, bool pool) {
  auto common = [&](Floats value, int c) {
    return at(through + c) + at(through + CHANNELS + c) * (value - at(norm.mean + c));
  };
  Size windows = pool && rows == 2 ? width / 2 : 0;
  for (Size x = 0; x < windows; x++)
    for (int c = 0; c < CHANNELS; c += LANES) {
      Size corner = 2 * x * CHANNELS + c;
      Floats best = winner(raw + corner, width, at(norm.scale + c));
      Floats unspent = norm.gated(at(gradient + x * CHANNELS + c), best, c) * at(norm.scale + c);
      UNROLLED(int i = 0; i < 4; i++) {
        Size place = corner + (i / 2 * width + i % 2) * CHANNELS;
        Floats value = at(raw + place), share = value == best ? unspent : 0;
        at(out + place) = common(value, c) + share;
        unspent -= share;  // a tie goes to the first, as in PyTorch
      }
    }
  for (Size y = 0; y < rows; y++)
    for (Size x = 2 * windows; x < width; x++)
      for (int c = 0; c < CHANNELS; c += LANES) {
        Size place = (y * width + x) * CHANNELS + c;
        Floats value = at(raw + place), own = {};
        if (!pool) own = norm.gated(at(gradient + place), value, c) * at(norm.scale + c);
        at(out + place) = common(value, c) + own;
      }
}

}  // namespace

// Adds to `moments` [parts, 2, CHANNELS] and fills `winners`; either may be null. `source` is the
// raw maps or, with `filters`, the pixels.
extern "C" void summarise(Size parts, const float *source, const float *filters, const float *scale,
                          double *moments, float *winners, Size images, Size height, Size width) {
  in_parts(parts, Band::count(images, height), [&](Size part, Size begin, Size end) {
    Scratch scratch(2 * width * CHANNELS);
    for (Size number = begin; number < end; number++) {
      Band band(number, height, width);
      if (filters) convolve_band(scratch.data, source, filters, band, height, width);
      const float *raw = filters ? scratch.data : source + band.start;
      if (moments) add_moments(moments + part * 2 * CHANNELS, raw, band.rows * width);
      if (winners && band.rows == 2)
        for (Size x = 0; x < width / 2; x++)
          for (int c = 0; c < CHANNELS; c += LANES)
            at(winners + band.pooled_start + x * CHANNELS + c) =
                winner(raw + 2 * x * CHANNELS + c, width, at(scale + c));
    }
  });
}

extern "C" void activate(Size parts, const float *winners, const float *norm_rows, double slope,
                         float *out, Size positions) {
  Norm norm(norm_rows, slope);
  in_parts(parts, positions, [&](Size, Size begin, Size end) {
    for (Size p = begin; p < end; p++)
      for (int c = 0; c < CHANNELS; c += LANES) {
        Floats raw = at(winners + p * CHANNELS + c);
        at(out + p * CHANNELS + c) = norm.gated(norm.normed(raw, c), raw, c);
      }
  });
}

// Adds to `sums` [parts, 2, CHANNELS] the normed values' gradient, and that times raw - mean.
extern "C" void gradient_sums(Size parts, const float *winners, const float *gradient,
                              const float *norm_rows, double slope, double *sums, Size positions) {
  constexpr int RUN = 64;
  Norm norm(norm_rows, slope);
  in_parts(parts, positions, [&](Size part, Size begin, Size end) {
    for (Size first = begin; first < end; first += RUN) {
      Floats sum[CHANNELS / LANES] = {}, weighted[CHANNELS / LANES] = {};
      for (Size p = first; p < least(first + RUN, end); p++)
        UNROLLED(int c = 0; c < CHANNELS; c += LANES) {
          Floats raw = at(winners + p * CHANNELS + c);
          Floats own = norm.gated(at(gradient + p * CHANNELS + c), raw, c);
          sum[c / LANES] += own, weighted[c / LANES] += own * (raw - at(norm.mean + c));
        }
      for (int c = 0; c < CHANNELS; c += LANES) {
        add_to(sums + part * 2 * CHANNELS + c, sum[c / LANES]);
        add_to(sums + (part * 2 + 1) * CHANNELS + c, weighted[c / LANES]);
      }
    }
  });
}

// Fills `out` with the gradient of the raw maps or, with `filters`, adds the filters' gradient to
// `out` [parts, 3, 3, COLOURS, CHANNELS].
extern "C" void spread(Size parts, const float *source, const float *filters, const float *gradient,
                       const float *norm_rows, double slope, const float *through, float *out,
                       Size images, Size height, Size width, Size pool) {
  Norm norm(norm_rows, slope);
  in_parts(parts, Band::count(images, height), [&](Size part, Size begin, Size end) {
    Scratch scratch(2 * width * CHANNELS);
    for (Size number = begin; number < end; number++) {
      Band band(number, height, width);
      const float *own = gradient + (pool ? band.pooled_start : band.start);
      if (!filters) {
        spread_band(out + band.start, source + band.start, own, norm, through, band.rows, width,
                    pool);
        continue;
      }
      convolve_band(scratch.data, source, filters, band, height, width);
      spread_band(scratch.data, scratch.data, own, norm, through, band.rows, width, pool);
      for (Size row = 0; row < band.rows; row++)
        for (int y = 0; y < 3; y++)
          product<true>(out + (part * 3 + y) * PATCH_ROW * CHANNELS, PATCH_ROW,
                        {pixel_row(source, band, row + y, height, width), 1, COLOURS},
                        scratch.data + row * width * CHANNELS, width);
    }
  });
}
