// Bilinear resampling through an affine map, straight from stored bytes to a network's input.
#include "vectors.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "A pixel is read as a word.");

namespace {

typedef int Word __attribute__((aligned(1), may_alias));

INLINE Floats floats(Ints values) { return __builtin_convertvector(values, Floats); }
INLINE Ints truncated(Floats values) { return __builtin_convertvector(values, Ints); }

// From [-1, 1], mirrored at the edges, to the pixel before a place and the distance past it.
INLINE Ints locate(Floats place, float side, Floats &past) {
  Floats turns = larger(place + 1, -place - 1) / 4;
  Floats swing = 2 * (turns - floats(truncated(turns))) - 1;
  Floats pixel = (1 - larger(swing, -swing)) * side - 0.5f;
  pixel = smaller(larger(pixel, Floats{}), Floats{} + (side - 1));
  Ints before = truncated(smaller(pixel, Floats{} + (side - 2)));
  past = pixel - floats(before);
  return before;
}

// One colour, between the pixels of two words.
INLINE Floats blend(const Ints (&words)[2], int colour, Floats share) {
  Floats left = floats(words[0] >> 8 * colour & 255), right = floats(words[1] >> 8 * colour & 255);
  return left + share * (right - left);
}

}  // namespace

// Pixels [images, side, side, 3] and affines [images, 2, 3] to [images, size, size, 3] in [-1, 1].
extern "C" void resample(Size parts, const unsigned char *pixels, const float *affines, float *out,
                         Size images, Size side, Size size) {
  in_parts(parts, images * size, [&](Size, Size begin, Size end) {
    Floats lanes;
    for (int lane = 0; lane < LANES; lane++) lanes[lane] = lane;
    for (Size line = begin; line < end; line++) {
      const float *map = affines + line / size * 6;
      const unsigned char *image = pixels + line / size * side * side * 3;
      float down = (2 * (line % size) + 1.0f) / size - 1;
      for (Size first = 0; first < size; first += LANES) {
        Floats across = (2 * (lanes + (float)first) + 1) / (float)size - 1, x, y, colours[3];
        Ints left = locate(map[0] * across + (map[1] * down + map[2]), side, x);
        Ints top = locate(map[3] * across + (map[4] * down + map[5]), side, y);
        Ints starts = (top * (int)side + left) * 3, words[2][2];
        for (int lane = 0; lane < LANES; lane++) UNROLLED(int row = 0; row < 2; row++) {
          const unsigned char *pair = image + starts[lane] + row * side * 3;
          // The right pixel's word starts a byte early, so as not to end past the image.
          words[row][0][lane] = *(const Word *)pair;
          words[row][1][lane] = *(const Word *)(pair + 2) >> 8;
        }
        UNROLLED(int c = 0; c < 3; c++) {
          Floats upper = blend(words[0], c, x), lower = blend(words[1], c, x);
          colours[c] = (upper + y * (lower - upper)) / 127.5f - 1;
        }
        float *place = out + (line * size + first) * 3;
        for (int lane = 0; lane < least(LANES, size - first); lane++)
          UNROLLED(int c = 0; c < 3; c++) *place++ = colours[c][lane];
      }
    }
  });
}
