/* Writes a random picture as a GIF, and reads it back. */
#include <gif_lib.h>
#include <stdio.h>
#include <string.h>

#include "driver.h"

static unsigned char file[8000];
static size_t at;

static int put(GifFileType *gif, const GifByteType *bytes, int count) {
  memcpy(file + at, bytes, count);
  at += count;
  return count;
}

static int get(GifFileType *gif, GifByteType *bytes, int count) {
  memcpy(bytes, file + at, count);
  at += count;
  return count;
}

/* The library names these, but never calls them on a GIF in memory. */
int fclose(FILE *stream) { return 0; }
size_t fread(void *bytes, size_t size, size_t count, FILE *stream) { return 0; }
size_t fwrite(const void *bytes, size_t size, size_t count, FILE *stream) { return 0; }
int *__errno(void) {
  static int number;
  return &number;
}

void exercise(void) {
  static unsigned char pixels[64 * 48];
  int error;
  draw_text(pixels, sizeof pixels);
  at = 0;
  GifFileType *gif = EGifOpen(NULL, put, &error);
  gif->SWidth = 64, gif->SHeight = 48, gif->SColorResolution = 8;
  gif->SColorMap = GifMakeMapObject(128, (GifColorType *)pixels);
  SavedImage picture = {{0, 0, 64, 48, draw(2)}, pixels};
  SavedImage *saved = GifMakeSavedImage(gif, &picture);
  GraphicsControlBlock control = {draw(4), 0, 10, 3};
  require(EGifGCBToSavedExtension(&control, gif, 0));
  require(EGifSpew(gif));
  GifFileType written = {.ImageCount = 1, .SavedImages = saved};
  GifFreeSavedImages(&written);
  note_bytes(file, at);
  at = 0;
  gif = DGifOpen(NULL, get, &error);
  require(DGifSlurp(gif) && DGifSavedExtensionToGCB(gif, 0, &control));
  note(control.DisposalMode);
  require(!memcmp(gif->SavedImages->RasterBits, pixels, sizeof pixels));
  DGifCloseFile(gif, &error);
}
