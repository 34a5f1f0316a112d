// Plays a session with the logger over its serial line, and checks each answer.
#include <stdio.h>
#include <string.h>

#include "logger.h"

static Logger logger;
static Receiver receiver;
static Text reply;
static unsigned checks, failures;

static void expect(const char *command, const char *wanted) {
  uint8_t wire[2 * MAX_FRAME + 1];
  size_t length = frame_encode((const uint8_t *)command, strlen(command) + 1, wire);
  text_clear(&reply);
  for (size_t i = 0; i < length; ++i)
    if (frame_receive(&receiver, wire[i])) logger_command(&logger, (char *)receiver.bytes, &reply);
  for (char *at = reply.bytes; *at; ++at) *at = *at == '"' ? '\'' : *at;
  ++checks;
  if (strcmp(reply.bytes, wanted)) {
    ++failures;
    puts(command);
    puts(reply.bytes);
  }
}

int main(void) {
  logger_reset(&logger);
  expect("clock 2024-02-28T23:00:00 60", "{'period':60}");
  expect("clock 2023-02-29T00:00:00 60", "{'error':'bad time'}");
  expect("calibrate 1 0.5 -12.25", "{'gain':0.50,'offset':-12.25}");
  expect("filter 2 median", "{'filter':'median'}");
  expect("filter 4 smooth", "{'error':'no such channel'}");
  expect("alarm 3 -1 8", "{'low':-1.00,'high':8.00}");
  // A ramp, a constant, a constant with spikes, and a sawtooth. The oldest pages are overwritten.
  for (int32_t minute = 1; minute <= 180; ++minute)
    logger_sample(&logger, (int32_t[]){minute, 450, minute % 7 ? 2000 : 9999, minute % 20 * 50});
  expect("status 3", "{'time':'2024-02-29T02:00:00','level':'normal','alarms':9,'erases':18}");
  expect("summary 0 2024-02-29T01:00:00 2024-02-29T02:00:00",
         "{'count':61,'least':1.20,'most':1.80,'mean':1.50,'deviation':0.17}");
  expect("summary 0 2024-02-28T23:00:00 2024-02-28T23:10:00", "{'error':'no samples'}");
  expect("dump 2024-02-29T01:55:00 2024-02-29T01:56:00",
         "{'samples':[[1.75,-10.00,20.00,7.50],[1.76,-10.00,20.00,8.00]]}");
  logger.flash.pages[2][3] ^= 1;
  expect("dump 2024-02-29T01:55:00 2024-02-29T01:56:00", "{'error':'damaged flash'}");
  text_clear(&reply);
  text_format(&reply, "%u of %u checks pass.", checks - failures, checks);
  puts(reply.bytes);
  return failures != 0;
}
