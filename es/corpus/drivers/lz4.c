/* Compresses text into an LZ4 frame with random settings, and gets it back in small pieces. */
#include <lz4frame.h>
#include <string.h>

#include "driver.h"

void exercise(void) {
  static unsigned char text[4000], packed[5000], back[4000];
  draw_text(text, sizeof text);
  LZ4F_preferences_t settings = {.compressionLevel = draw(13)};
  settings.frameInfo.contentChecksumFlag = draw(2);
  settings.frameInfo.blockChecksumFlag = draw(2);
  size_t size = LZ4F_compressFrame(packed, sizeof packed, text, sizeof text, &settings);
  require(!LZ4F_isError(size));
  note_bytes(packed, size);
  LZ4F_dctx *context;
  require(!LZ4F_createDecompressionContext(&context, LZ4F_VERSION));
  for (size_t read = 0, written = 0; read < size;) {
    size_t piece = 1 + draw(size - read), room = sizeof back - written;
    size_t hint = LZ4F_decompress(context, back + written, &room, packed + read, &piece, NULL);
    require(!LZ4F_isError(hint));
    read += piece;
    written += room;
  }
  require(!memcmp(text, back, sizeof text));
  LZ4F_freeDecompressionContext(context);
}
