// Frames on the serial line: a payload and its checksum, escaped and ended as in SLIP.
#include "logger.h"

enum { END = 0xC0, ESCAPE = 0xDB, ESCAPED_END = 0xDC, ESCAPED_ESCAPE = 0xDD };

uint16_t crc16(const uint8_t *bytes, size_t length) {
  uint16_t crc = 0xFFFF;
  while (length--) {
    crc ^= *bytes++ << 8;
    for (int bit = 0; bit < 8; ++bit) crc = crc & 0x8000 ? crc << 1 ^ 0x1021 : crc << 1;
  }
  return crc;
}

static uint8_t *put_escaped(uint8_t *wire, uint8_t byte) {
  if (byte == END || byte == ESCAPE) {
    *wire++ = ESCAPE;
    byte = byte == END ? ESCAPED_END : ESCAPED_ESCAPE;
  }
  *wire++ = byte;
  return wire;
}

size_t frame_encode(const uint8_t *payload, size_t length, uint8_t *wire) {
  uint8_t *at = wire;
  uint16_t crc = crc16(payload, length);
  for (size_t i = 0; i < length; ++i) at = put_escaped(at, payload[i]);
  at = put_escaped(put_escaped(at, crc >> 8), crc & 0xFF);
  *at++ = END;
  return at - wire;
}

// Returns the payload's length once a whole, sound frame has arrived.
size_t frame_receive(Receiver *receiver, uint8_t byte) {
  if (byte == END) {
    size_t length = receiver->length;
    bool sound = length > 2 && !receiver->overflowed && !crc16(receiver->bytes, length);
    receiver->dropped += length && !sound;
    receiver->length = receiver->escaped = receiver->overflowed = 0;
    return sound ? length - 2 : 0;
  }
  if (receiver->escaped) {
    byte = byte == ESCAPED_END ? END : byte == ESCAPED_ESCAPE ? ESCAPE : byte;
    receiver->escaped = false;
  } else if (byte == ESCAPE) {
    receiver->escaped = true;
    return 0;
  }
  if (receiver->length < sizeof receiver->bytes)
    receiver->bytes[receiver->length++] = byte;
  else
    receiver->overflowed = true;
  return 0;
}
