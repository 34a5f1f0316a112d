// A data logger: it filters readings, keeps them in flash, and answers commands on a serial line.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { CHANNELS = 4, WINDOW = 5, PAGES = 8, PAGE_BYTES = 128, MAX_FRAME = 96, MAX_TEXT = 400 };

// text.c
typedef struct {
  char bytes[MAX_TEXT];
  size_t length;
} Text;

void text_clear(Text *text);
void text_format(Text *text, const char *format, ...);
bool parse_fixed(const char *word, int decimals, int32_t *value);

// calendar.c
typedef struct {
  int year, month, day, hour, minute, second;
} Date;

Date date_of(uint32_t seconds);
bool parse_time(const char *word, uint32_t *seconds);
void text_time(Text *text, uint32_t seconds);

// frame.c
typedef struct {
  uint8_t bytes[MAX_FRAME];
  size_t length;
  bool escaped, overflowed;
  unsigned dropped;
} Receiver;

uint16_t crc16(const uint8_t *bytes, size_t length);
size_t frame_encode(const uint8_t *payload, size_t length, uint8_t *wire);
size_t frame_receive(Receiver *receiver, uint8_t byte);

// channel.c
typedef enum { FILTER_NONE, FILTER_MEDIAN, FILTER_SMOOTH } Filter;
typedef enum { LEVEL_NORMAL, LEVEL_LOW, LEVEL_HIGH } Level;

typedef struct {
  Filter filter;
  int32_t gain, offset, low, high, hysteresis;  // In hundredths.
  int32_t recent[WINDOW], smoothed;
  unsigned readings, alarms;
  Level level;
} Channel;

typedef struct {
  int32_t count, least, most;
  int64_t sum, squares;
} Summary;

void channel_reset(Channel *channel);
int32_t channel_update(Channel *channel, int32_t raw);
void summary_add(Summary *summary, int32_t value);
int32_t summary_deviation(const Summary *summary);

// flash.c
typedef struct {
  uint32_t time;
  int32_t values[CHANNELS];
} Sample;

typedef struct {
  uint8_t pages[PAGES][PAGE_BYTES];
  unsigned page, used, erases;
  Sample last;
} Flash;

typedef void Visitor(const Sample *sample, void *context);

void flash_format(Flash *flash);
void flash_append(Flash *flash, const Sample *sample);
unsigned flash_visit(const Flash *flash, uint32_t from, uint32_t to, Visitor *visit, void *context);

// shell.c
typedef struct {
  Channel channels[CHANNELS];
  Flash flash;
  uint32_t now, period;
} Logger;

void logger_reset(Logger *logger);
void logger_sample(Logger *logger, const int32_t raw[CHANNELS]);
void logger_command(Logger *logger, char *line, Text *reply);
