// A ring of flash pages. Each sample is stored as its difference from the one before in its page.
#include "logger.h"

enum { ERASED = 0xFF, MAX_RECORD = 5 * (1 + CHANNELS) };

static uint32_t zigzag(int32_t value) { return (uint32_t)value << 1 ^ (value < 0 ? ~0u : 0); }

static int32_t unzigzag(uint32_t value) { return (int32_t)(value >> 1 ^ -(value & 1)); }

static uint8_t *put_varint(uint8_t *at, uint32_t value) {
  for (; value >= 0x80; value >>= 7) *at++ = (uint8_t)(value | 0x80);
  *at++ = (uint8_t)value;
  return at;
}

static uint32_t take_varint(const uint8_t **at) {
  uint32_t value = 0;
  for (int shift = 0; shift < 35; shift += 7) {
    value |= (uint32_t)(**at & 0x7F) << shift;
    if (*(*at)++ < 0x80) break;
  }
  return value;
}

static void start_page(Flash *flash, unsigned page) {
  for (unsigned i = 0; i < PAGE_BYTES; ++i) flash->pages[page][i] = ERASED;
  flash->page = page;
  flash->used = 0;
  flash->erases += 1;
  flash->last = (Sample){0};
}

void flash_format(Flash *flash) {
  for (unsigned page = PAGES; page--;) start_page(flash, page);
}

static unsigned encode(const Sample *before, const Sample *sample, uint8_t *record) {
  uint8_t *at = put_varint(record, sample->time - before->time);
  for (int i = 0; i < CHANNELS; ++i) at = put_varint(at, zigzag(sample->values[i] - before->values[i]));
  return (unsigned)(at - record);
}

// A record is its length, its bytes and the low byte of their checksum.
void flash_append(Flash *flash, const Sample *sample) {
  uint8_t record[MAX_RECORD];
  unsigned length = encode(&flash->last, sample, record);
  if (flash->used + length + 2 > PAGE_BYTES) {
    start_page(flash, (flash->page + 1) % PAGES);
    length = encode(&flash->last, sample, record);
  }
  uint8_t *at = flash->pages[flash->page] + flash->used;
  *at++ = (uint8_t)length;
  for (unsigned i = 0; i < length; ++i) *at++ = record[i];
  *at = (uint8_t)crc16(record, length);
  flash->used += length + 2;
  flash->last = *sample;
}

// Goes from the oldest sample to the newest, and returns the number of damaged pages.
unsigned flash_visit(const Flash *flash, uint32_t from, uint32_t to, Visitor *visit, void *context) {
  unsigned damaged = 0;
  for (unsigned age = 1; age <= PAGES; ++age) {
    const uint8_t *at = flash->pages[(flash->page + age) % PAGES], *end = at + PAGE_BYTES;
    for (Sample sample = {0}; at < end && *at != ERASED; ++at) {
      unsigned length = *at++;
      if (length >= (size_t)(end - at) || at[length] != (uint8_t)crc16(at, length)) {
        ++damaged;
        break;
      }
      sample.time += take_varint(&at);
      for (int i = 0; i < CHANNELS; ++i) sample.values[i] += unzigzag(take_varint(&at));
      if (sample.time >= from && sample.time <= to) visit(&sample, context);
    }
  }
  return damaged;
}
