/* Compresses text at a random level and strategy, and gets it back in small pieces. */
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "driver.h"

static void *allocate(void *unused, unsigned count, unsigned size) { return calloc(count, size); }
static void release(void *unused, void *block) { free(block); }

void exercise(void) {
  static unsigned char text[4000], packed[5000], back[4300];
  draw_text(text, sizeof text);
  z_stream in = {text, sizeof text, 0, packed, sizeof packed, .zalloc = allocate, .zfree = release};
  int level = draw(10), strategy = draw(5);
  require(deflateInit2(&in, level, Z_DEFLATED, 12, 4, strategy) == Z_OK);
  require(deflate(&in, Z_FINISH) == Z_STREAM_END);
  note_bytes(packed, in.total_out);
  z_stream out = {packed, in.total_out, 0, back, .zalloc = allocate, .zfree = release};
  deflateEnd(&in);
  int status = inflateInit(&out);
  while (status == Z_OK) {
    out.avail_out = 1 + draw(300);
    status = inflate(&out, Z_NO_FLUSH);
  }
  require(status == Z_STREAM_END && !memcmp(text, back, sizeof text));
  inflateEnd(&out);
}
