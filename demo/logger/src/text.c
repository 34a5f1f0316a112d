// Formatting and parsing, without the C library's printf.
#include <stdarg.h>

#include "logger.h"

static void put(Text *text, char character) {
  if (text->length + 1 < sizeof text->bytes) text->bytes[text->length++] = character;
  text->bytes[text->length] = 0;
}

static void put_number(Text *text, uint32_t value, unsigned base, int width) {
  char digits[10];
  int count = 0;
  do digits[count++] = "0123456789abcdef"[value % base];
  while (value /= base);
  while (width-- > count) put(text, '0');
  while (count) put(text, digits[--count]);
}

static uint32_t put_sign(Text *text, int32_t value) {
  if (value < 0) put(text, '-');
  return value < 0 ? -(uint32_t)value : (uint32_t)value;
}

static void put_quoted(Text *text, const char *string) {
  put(text, '"');
  for (; *string; ++string) {
    if (*string == '"' || *string == '\\') put(text, '\\');
    put(text, *string < ' ' ? '?' : *string);
  }
  put(text, '"');
}

void text_clear(Text *text) { text->bytes[text->length = 0] = 0; }

// %f takes hundredths, and %q quotes a string. A digit before %u or %x gives the width.
void text_format(Text *text, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  for (; *format; ++format) {
    if (*format != '%') {
      put(text, *format);
      continue;
    }
    int width = format[1] >= '1' && format[1] <= '9' ? *++format - '0' : 0;
    switch (*++format) {
      case 'u': put_number(text, va_arg(arguments, unsigned), 10, width); break;
      case 'x': put_number(text, va_arg(arguments, unsigned), 16, width); break;
      case 'q': put_quoted(text, va_arg(arguments, const char *)); break;
      case 's':
        for (const char *at = va_arg(arguments, const char *); *at; ++at) put(text, *at);
        break;
      case 'f': {
        uint32_t magnitude = put_sign(text, va_arg(arguments, int32_t));
        put_number(text, magnitude / 100, 10, 0);
        put(text, '.');
        put_number(text, magnitude % 100, 10, 2);
        break;
      }
      default: put(text, *format);
    }
  }
  va_end(arguments);
}

bool parse_fixed(const char *word, int decimals, int32_t *value) {
  bool negative = *word == '-', in_fraction = false;
  int64_t total = 0;
  if (!*(word += negative)) return false;
  for (; *word; ++word) {
    if (*word == '.' && !in_fraction) {
      in_fraction = true;
    } else if (*word >= '0' && *word <= '9' && total < INT32_MAX && decimals >= in_fraction) {
      total = 10 * total + (*word - '0');
      decimals -= in_fraction;
    } else {
      return false;
    }
  }
  while (decimals--) total *= 10;
  *value = (int32_t)(negative ? -total : total);
  return total <= INT32_MAX;
}
